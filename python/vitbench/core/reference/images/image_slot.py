"""Finds which of a model's arguments takes the user's images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import torch

from vitbench.core.reference.probes.shapes import image_size
from vitbench.records.case import Size
from vitbench.records.errors import UsageError
from vitbench.worker.drawing import channel_axis
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of


@dataclass(frozen=True)
class ImageSlot:
    """The argument that takes the user's images. The other arguments stay as drawn."""

    index: int
    """Its position among the tensors of a call."""
    example: torch.Tensor
    """Its example value as [N, C, H, W], whatever the model's axis order."""
    channels_last: bool

    @staticmethod
    def of(example: Inputs, size: Size) -> "ImageSlot":
        """Finds the image argument. It prefers three channels and the given size, because a mask may come first."""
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
        """Whether the example holds values of 0 to 255, which no normalised image reaches."""
        return self.example.dtype == torch.uint8 or bool(self.example.min() >= 0 and self.example.max() > 127)

    def filled(self, drawn: Inputs, images: torch.Tensor, *, keeps_strides: bool = False) -> Inputs:
        """Puts the images into the drawn inputs, in the example's memory layout unless `keeps_strides` is set."""
        ordered, indexes = images.movedim(1, -1) if self.channels_last else images, count()

        def fill(old: torch.Tensor) -> torch.Tensor:
            return ordered.reshape(old.shape).to(old.dtype, copy=True) if keeps_strides else like(old, ordered)

        inputs: Inputs = map_tensors(lambda old: fill(old) if next(indexes) == self.index else old, drawn)
        return inputs


def stacked(images: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stacks images into a batch, keeping the memory layout of the first."""
    order = sorted(range(images[0].dim()), key=lambda axis: -images[0].stride(axis))
    batch = torch.stack([image.permute(order) for image in images]).contiguous()
    return batch.permute(0, *(order.index(axis) + 1 for axis in range(len(order))))


def like(template: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Copies a tensor into the template's shape, layout and dtype, which the artifacts were exported for."""
    return torch.empty_like(template).copy_(tensor.reshape(template.shape))
