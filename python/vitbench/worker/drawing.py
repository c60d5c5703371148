"""Draws a model's inputs: the exporter's example, and probes that it never sees."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from vitbench.records.case import Size
from vitbench.records.errors import UsageError
from vitbench.worker.models.built import Built, seed_everything
from vitbench.worker.structure import Inputs, map_tensors, shapes_of

_EXAMPLE_SEED = 1
_FIRST_PROBE_SEED = 1000


def channel_axis(tensor: torch.Tensor) -> int | None:
    """-3 or -1, where the tensor holds images: floating or uint8, with their channels first or last."""
    if not (tensor.is_floating_point() or tensor.dtype == torch.uint8) or tensor.dim() < 3:
        return None
    # Three dimensions may as well be tokens, so there only three channels count.
    counts = (3,) if tensor.dim() == 3 else (3, 1, 4, 2)
    sides = {-3: tensor.shape[-2:], -1: tensor.shape[-3:-1]}
    return next((axis for n in counts for axis in sides if tensor.shape[axis] == n and min(sides[axis]) > 4), None)


def is_image(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.dim() in (3, 4) and tensor.shape[-3] == 3)


@dataclass(frozen=True)
class Drawer:
    built: Built

    def example(self, batch: int, size: Size) -> Inputs:
        return self._draw(batch, size, _EXAMPLE_SEED)

    def probe(self, batch: int, size: Size, index: int) -> Inputs:
        """Each image has its own scale and offset, so that a branch which an exporter fixed is taken both ways."""
        generator = np.random.default_rng([1, index])

        def vary(tensor: torch.Tensor) -> torch.Tensor:
            if not is_image(tensor):
                return tensor
            first, second = torch.from_numpy(generator.random((2, *tensor.shape[:-3], 1, 1, 1))).to(tensor.dtype)
            if tensor.min() >= 0:  # Raw pixels, which must stay in their range.
                scale = 0.25 + 0.75 * first
                return tensor * scale + (1 - scale) * second * tensor.max()
            # The sign goes by probe, or the mean of a large batch would always be zero.
            return tensor * torch.exp((2 * first - 1) * math.log(2.5)) + (1.25 * second - 0.25) * (-1) ** index

        inputs: Inputs = map_tensors(vary, self._draw(batch, size, _FIRST_PROBE_SEED + index))
        return inputs

    def differ(self, one: tuple[int, Size], other: tuple[int, Size]) -> bool:
        """Whether the inputs follow this change of batch and size. To refuse it is to follow it."""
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
