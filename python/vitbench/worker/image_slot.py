"""Where the user's images go among a model's arguments, and how they are brought into its form."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from vitbench.records.case import Size, size_text
from vitbench.records.errors import UsageError
from vitbench.worker.drawing import channel_axis
from vitbench.worker.models.built import Built, first_line, library
from vitbench.worker.models.preprocessing import Preprocessor
from vitbench.worker.shapes import image_size
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageSlot:
    """The argument that takes the user's images. The other arguments stay as drawn."""

    index: int
    """Among the tensors of a call."""
    example: torch.Tensor
    """As [N, C, H, W], whatever the model's order."""
    channels_last: bool

    @staticmethod
    def of(example: Inputs, size: Size) -> "ImageSlot":
        """The first that has three channels at the size, for a mask may come before the images."""
        slots = [
            ImageSlot(index, tensor.movedim(axis, -3).reshape(-1, tensor.shape[axis], *sides), axis == -1)
            for index, tensor in enumerate(tensors_of(example))
            if tensor.dim() < 5 and (axis := channel_axis(tensor)) and (sides := image_size(tensor))
        ]
        if not slots:
            raise UsageError(
                f"The model takes arguments of the shapes {shapes_of(example)}, and none is a batch of images. "
                "Give --inputs a .pt with a tuple of the arguments."
            )
        return min(slots, key=lambda slot: (slot.channels != 3, slot.size != size))

    @property
    def rows(self) -> int:
        return len(self.example)

    @property
    def channels(self) -> int:
        return int(self.example.shape[1])

    @property
    def size(self) -> Size:
        return self.example.shape[2], self.example.shape[3]

    @property
    def takes_raw_pixels(self) -> bool:
        """Values of 0 to 255, which no normalised image reaches."""
        return self.example.dtype == torch.uint8 or bool(self.example.min() >= 0 and self.example.max() > 127)

    def filled(self, drawn: Inputs, images: torch.Tensor) -> Inputs:
        ordered, indexes = images.movedim(1, -1) if self.channels_last else images, count()
        inputs: Inputs = map_tensors(lambda old: like(old, ordered) if next(indexes) == self.index else old, drawn)
        return inputs


def like(mould: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """In the example's layout and dtype, for that is what the artifacts are exported for."""
    return torch.empty_like(mould).copy_(tensor.reshape(mould.shape))


def preprocessor_for(built: Built | None, slot: ImageSlot) -> Preprocessor:
    """The model's own, whose errors and shapes are checked. Where there is none, or no model, it is a guess."""
    if built is None or built.preprocessor is None:
        return _guessed(slot)
    own, wanted = built.preprocessor(slot.size), slot.example.shape[1:]

    def apply(image: Any) -> torch.Tensor:
        try:
            pixels = torch.as_tensor(own.apply(image.convert("RGB")))
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(_cannot_preprocess(own, slot, first_line(error))) from error
        if pixels.shape != wanted:
            raise UsageError(_cannot_preprocess(own, slot, f"It gives the shape {list(pixels.shape)}."))
        return pixels

    return Preprocessor(apply, own.source, own.steps)


def _cannot_preprocess(own: Preprocessor, slot: ImageSlot, reason: str) -> str:
    return (
        f"With {own.source}, it cannot be brought to {slot.channels} channels of {size_text(slot.size)}. {reason} "
        "Give the --size that it makes, or preprocess the images yourself and give --inputs as .npy or .pt."
    )


def _guessed(slot: ImageSlot) -> Preprocessor:
    """Raw pixels where the model draws those, and else ImageNet's."""
    fit, is_raw = library("PIL.ImageOps", "pillow").fit, slot.takes_raw_pixels
    mean, std = (each if slot.channels == 3 else np.mean(each) for each in (_IMAGENET_MEAN, _IMAGENET_STD))

    def apply(image: Any) -> torch.Tensor:
        pixels = np.atleast_3d(np.asarray(fit(image.convert(_MODES[slot.channels]), slot.size[::-1]), dtype=np.float64))
        return torch.from_numpy(pixels if is_raw else (pixels / 255 - mean) / std).permute(2, 0, 1).float()

    values = "pixels of 0 to 255" if is_raw else "ImageNet's mean and std"
    return Preprocessor(apply, f"a centre crop and {values}, which is a guess: a factory can return its own preprocess")
