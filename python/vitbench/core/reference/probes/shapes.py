"""Chooses the batches and sizes at which a reference is probed."""

import math
from collections.abc import Iterator

import torch

from vitbench.models.built import as_size, declared
from vitbench.records.case import DEFAULT_SIZE, Range, Reference, Size, size_text
from vitbench.records.errors import UsageError
from vitbench.worker.drawing import Drawer, channel_axis
from vitbench.worker.structure import tensors_of

Shape = tuple[int, Size]
_PATCH_ATTRIBUTES = ("patch_embed.patch_size", "patch_size", "config.patch_size")


def settle_size(reference: Reference, drawer: Drawer) -> Size:
    """Returns the image size to use. Raises if a batch or a size was asked for that the inputs would ignore."""
    batch, size = reference.batch, reference.size or drawer.built.own_size or DEFAULT_SIZE
    if not drawer.differ((batch, size), (batch + 1, size)) and (batch != 1 or reference.dynamic.batch):
        raise UsageError("Its inputs ignore the batch. Leave out --batch and --dynamic batch.")
    if not drawer.differ((batch, size), (batch, (2 * size[0], 2 * size[1]))):
        sizes = filter(None, map(image_size, tensors_of(drawer.example(batch, size))))
        size = next(sizes, None) or drawer.built.own_size or DEFAULT_SIZE
        if reference.size not in (None, size) or reference.dynamic.size:
            raise UsageError(
                f"Its inputs ignore the size, and stay at {size_text(size)}. Leave out --size and --dynamic size."
            )
    return size


def image_size(tensor: torch.Tensor) -> Size | None:
    """Returns the tensor's image height and width, or None if it holds no images."""
    axis = channel_axis(tensor)
    return None if axis is None else as_size(tensor.shape[:-1] if axis == -1 else tensor.shape)


def patch_side(module: torch.nn.Module, size: Size) -> int:
    """Returns the declared patch size, else the first convolution's stride, else the largest common one that fits."""
    first = next((layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    patch = declared(module, *_PATCH_ATTRIBUTES)
    if patch is None and first is not None and first.stride == first.kernel_size and min(first.stride) > 1:
        patch = first.stride
    if patch is not None:
        return math.lcm(*patch)
    return next(
        side for side in (32, 16, 14, 8, 4, 2, 1) if all(n % side == 0 and n >= 2 * side for n in size) or side == 1
    )


def size_range(reference: Reference, size: Size, patch: int) -> Range | None:
    """Returns the range of sides that `--dynamic size` promises, in whole patches."""
    if not reference.dynamic.size:
        return None
    low, high = reference.dynamic.size_range or (min(size) // 2, 2 * max(size))
    if not low <= min(size) <= max(size) <= high:
        raise UsageError(
            f"Its size {size_text(size)} lies outside --dynamic size={low}:{high}. Widen that, or give --size."
        )
    return min(-(-low // patch) * patch, *size), max(high // patch * patch, *size)


def promised(reference: Reference, size: Size, sizes: Range | None, patch: int, native: Size | None) -> list[Shape]:
    """Returns shapes at the ends, the inside and the native size of every dynamic range, without the timed shape."""
    shapes: list[Shape] = []
    if (batches := reference.dynamic.batch) is not None:
        shapes += [(batch, size) for batch in (*batches, sum(batches) // 2 | 1) if batches[0] <= batch <= batches[1]]
    if sizes is not None:
        low, high = sizes
        inside = max(low, (max(size) + high) // 2 // patch * patch)
        others = [(low, low), (inside, inside), (high, high), (low, high), (inside, low), native or size]
        shapes += [(reference.batch, other) for other in others if low <= min(other) <= max(other) <= high]
        if batches is not None:
            shapes.append((batches[1], (high, low)))
    return [shape for shape in dict.fromkeys(shapes) if shape != (reference.batch, size)]


def unpromised(reference: Reference, size: Size, sizes: Range | None, patch: int) -> Iterator[Shape]:
    """Yields shapes outside the promise that a deployment may pass by mistake."""
    batch = reference.batch
    least, most = reference.dynamic.batch or (batch, batch)
    yield (1 if least > 1 else most + 1), size
    larger = (max(size) if sizes is None else sizes[1]) + 2 * patch
    yield batch, (larger, larger)
    if sizes is None and size[0] % (2 * patch) == 0:
        yield batch, (size[0] // 2, size[1] * 2)  # As many patches, so no shape inside the model objects.


def label(shape: Shape, timed: Shape) -> str:
    """Names a shape by how it differs from the timed one."""
    parts = [f"batch {shape[0]}"] if shape[0] != timed[0] else []
    return " at ".join([*parts, size_text(shape[1])] if shape[1] != timed[1] or not parts else parts)
