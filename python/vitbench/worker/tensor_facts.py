"""Infers facts about a user's file from its tensors, whatever its format."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from vitbench.records.promise import Axis
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Precision


def main_precision(tensors: Iterable[torch.Tensor]) -> Precision | None:
    """Returns the precision that most of the floating values have."""
    values: Counter[torch.dtype] = Counter()
    for tensor in tensors:
        if tensor.is_floating_point():
            values[tensor.dtype] += tensor.numel()
    return _precision(values.most_common(1)[0][0]) if values else None


def _precision(dtype: torch.dtype) -> Precision | None:
    return next((precision for precision in Precision if str(dtype) == f"torch.{precision}"), None)


def with_images(facts: FileFacts, inputs: Iterable[torch.Tensor]) -> FileFacts:
    """Adds the precision, batch, size and device of the first 4-D floating input. Dynamic dimensions give None."""
    for images in inputs:
        if images.dim() == 4 and images.is_floating_point():
            batch, _, height, width = (int(side) if str(side).isdigit() else None for side in images.shape)
            return dataclasses.replace(
                facts,
                precision=_precision(images.dtype),
                batch=batch,
                size=(height, width) if height and width else None,
                device=images.device.type,
            )
    return facts


def with_image_shape(facts: FileFacts, floating: Sequence[tuple[Precision, Sequence[Axis] | None]]) -> FileFacts:
    """Adds the precision, batch and size that a graph declares for its images, which may have channels last."""
    images = next(((precision, axes) for precision, axes in floating if axes and len(axes) in (4, 5)), None)
    if images is None:
        return dataclasses.replace(facts, precision=floating[0][0] if floating else None)
    batch, *_, channels, height, width = (axis.least if axis.least == axis.most else 0 for axis in images[1])
    if width in (1, 3) and channels not in (1, 3):
        height, width = channels, height
    size = (height, width) if height and width else None
    return dataclasses.replace(facts, precision=images[0], batch=batch or None, size=size)
