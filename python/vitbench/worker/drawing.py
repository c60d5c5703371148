"""Draws a model's inputs: the exporter's example, and probes that it never sees."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from vitbench.models.built import Built, seed_everything
from vitbench.records.case import Size
from vitbench.records.errors import UsageError
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

_EXAMPLE_SEED = 1
_PLAIN_SEED = 2
_FIRST_PROBE_SEED = 1000
_MAX_NORMALISED = 16


def channel_axis(tensor: torch.Tensor) -> int | None:
    """Returns the channel axis (-3 or -1) of a floating or uint8 tensor of images, or None for any other tensor."""
    if not (tensor.is_floating_point() or tensor.dtype == torch.uint8) or tensor.dim() < 3:
        return None
    # A 3-D tensor could also hold tokens, so it counts as an image only with three channels.
    counts = (3,) if tensor.dim() == 3 else (3, 1, 4, 2)
    sides = {-3: tensor.shape[-2:], -1: tensor.shape[-3:-1]}
    return next((axis for n in counts for axis in sides if tensor.shape[axis] == n and min(sides[axis]) > 4), None)


def images_in(inputs: Inputs) -> list[torch.Tensor]:
    """Finds the inputs that hold RGB images or clips, or else the first image-like one that is not a binary mask."""
    tensors = [tensor for tensor in tensors_of(inputs) if tensor.is_floating_point() or tensor.dtype == torch.uint8]
    axes = [channel_axis(tensor) for tensor in tensors]
    coloured = [
        tensor
        for tensor, axis in zip(tensors, axes, strict=True)
        if (axis is not None and tensor.shape[axis] == 3) or (tensor.dim() in (4, 5) and tensor.shape[1] == 3)
    ]
    others = (tensor for tensor, axis in zip(tensors, axes, strict=True) if axis is not None)
    return coloured or [tensor for tensor in others if tensor.isfinite().all() and len(tensor.unique()) > 2][:1]


def with_images(inputs: Inputs, change: Callable[[torch.Tensor], torch.Tensor]) -> Inputs:
    """Returns the inputs with `change` applied to the images. It gets floating values, whatever their dtype."""
    images = images_in(inputs)

    def changed(tensor: torch.Tensor) -> torch.Tensor:
        if not any(tensor is image for image in images):
            return tensor
        if tensor.is_floating_point():
            return torch.empty_like(tensor).copy_(change(tensor))
        return torch.empty_like(tensor).copy_(change(tensor.float()).round().clamp(0, 255))

    result: Inputs = map_tensors(changed, inputs)
    return result


def with_changed_images(inputs: Inputs, change: Callable[[torch.Tensor], Any]) -> Inputs:
    """Copies the inputs, and calls `change` on each image tensor of the copy, or on the largest if there is none."""
    copy: Inputs = map_tensors(torch.Tensor.clone, inputs)
    for tensor in images_in(copy) or sorted(tensors_of(copy), key=torch.Tensor.numel)[-1:]:
        change(tensor)
    return copy


def black_and_white(images: torch.Tensor) -> tuple[float, float]:
    """Guesses the values of black and white: 0 and 1 or 255 if raw, and about ImageNet's range if normalised."""
    least, most = float(images.min()), float(images.max())
    if least < 0:
        return max(least, -2.0), min(max(most, 0.0), 2.5)
    return 0.0, 1.0 if most <= 1 else max(255.0, most) if most > _MAX_NORMALISED else most


def _plain(images: torch.Tensor, brightness: float, contrast: float) -> torch.Tensor:
    """Blends the images with a uniform grey of the given brightness. A contrast of 0 leaves only the grey."""
    black, white = black_and_white(images)
    return contrast * images.clamp(black, white) + (1 - contrast) * (black + brightness * (white - black))


def _flat(images: torch.Tensor) -> torch.Tensor:
    """Returns a uniform grey image. If normalised, it is all zeros, like padding."""
    return torch.zeros_like(images) if images.min() < 0 else _plain(images, brightness=0.5, contrast=0)


PLAIN_IMAGES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "a flat image": _flat,
    "a black image": partial(_plain, brightness=0, contrast=0),
    "a dark image": partial(_plain, brightness=0, contrast=0.1),
    "a bright image": partial(_plain, brightness=1, contrast=0.1),
}


@dataclass(frozen=True)
class Drawer:
    built: Built

    def example(self, batch: int, size: Size) -> Inputs:
        return self._draw(batch, size, _EXAMPLE_SEED)

    def probe(self, batch: int, size: Size, index: int) -> Inputs:
        """Draws a probe whose images differ in scale and offset, so that a branch an exporter fixed goes both ways."""
        generator = np.random.default_rng([1, index])

        def vary(tensor: torch.Tensor) -> torch.Tensor:
            draw_shape = (2, *tensor.shape[:-3], 1, 1, 1)
            first, second = torch.from_numpy(generator.random(draw_shape)).to(tensor.dtype)
            if tensor.min() >= 0:  # Raw pixels, which must stay in their range.
                scale = 0.25 + 0.75 * first
                return tensor * scale + (1 - scale) * second * tensor.max()
            # The offset's sign alternates between probes, or the mean of a large batch would always be zero.
            return tensor * torch.exp((2 * first - 1) * math.log(2.5)) + (1.25 * second - 0.25) * (-1) ** index

        return with_images(self._draw(batch, size, _FIRST_PROBE_SEED + index), vary)

    def plain(self, batch: int, size: Size) -> dict[str, Inputs]:
        """Returns inputs with flat, black, dark and bright images, by label. It is empty if no input is an image."""
        drawn = self._draw(batch, size, _PLAIN_SEED)
        return {label: with_images(drawn, make) for label, make in PLAIN_IMAGES.items() if images_in(drawn)}

    def raw_pixels(self, batch: int, size: Size) -> Inputs | None:
        """Returns inputs with floating pixels of 0 to 255, or None unless the model takes normalised images."""
        drawn = self._draw(batch, size, _PLAIN_SEED)
        images = images_in(drawn)
        if not images or not all(image.is_floating_point() and image.max() <= _MAX_NORMALISED for image in images):
            return None
        return with_images(drawn, lambda tensor: torch.randint_like(tensor, 256))

    def differ(self, one: tuple[int, Size], other: tuple[int, Size]) -> bool:
        """Tells whether the input shapes differ between two (batch, size) pairs. Refusing the second counts as yes."""
        if self.built.inputs is None:
            return True
        shapes = shapes_of(self.example(*one))
        try:
            return shapes != shapes_of(self.example(*other))
        except Exception:
            return True

    def _draw(self, batch: int, size: Size, seed: int) -> Inputs:
        seed_everything(seed)
        if self.built.inputs is None:
            return (torch.randn(batch, 3, *size),)
        drawn = self.built.inputs(batch, size)
        if not isinstance(drawn, tuple):
            raise UsageError(f"inputs() returned a {type(drawn).__name__}. Return a tuple of arguments: (images,).")
        inputs: Inputs = map_tensors(lambda tensor: tensor.detach().cpu(), drawn)
        return inputs
