"""Generates inputs that have the form of the user's but hold none of their data."""

import mmap
from collections.abc import Iterable
from pathlib import Path

import torch

from vitbench.worker.drawing import black_and_white, images_in
from vitbench.worker.structure import Inputs, map_tensors, tensors_of

# A tensor this small is a size, a point or a class, which the model may validate, so it is kept.
_MOST_VALUES_KEPT = 16
_MIN_NEIGHBOUR_CORRELATION, _BYTES_SOUGHT = 0.2, 256


def anonymous(inputs: Inputs, seed: int) -> Inputs:
    """Replaces the inputs' values by similar noise. Padding masks and very small tensors are kept."""
    generator, images = torch.Generator().manual_seed(seed), images_in(inputs)

    def drawn(tensor: torch.Tensor) -> torch.Tensor:
        if any(tensor is image for image in images):
            return torch.empty_like(tensor).copy_(_images_like(tensor, generator))
        is_kept = tensor.numel() <= _MOST_VALUES_KEPT or _is_padding(tensor)
        return tensor if is_kept else torch.empty_like(tensor).copy_(_values_like(tensor, generator))

    others: Inputs = map_tensors(drawn, inputs)
    return others


def _images_like(images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Returns noise in the images' range, with a random brightness and contrast for each image and channel."""
    black, white = black_and_white(images.float()) if images.min() < images.max() else (0.0, 1.0)
    shape = [side if index == 0 or side <= 4 else 1 for index, side in enumerate(images.shape)]
    brightness, contrast = torch.rand(2, *shape, generator=generator)
    share = torch.lerp(
        brightness.expand(images.shape), torch.rand(images.shape, generator=generator), 0.3 + 0.7 * contrast
    )
    return black + (white - black) * share


def _is_padding(tensor: torch.Tensor) -> bool:
    """Whether it looks like a padding mask: two values, one change a row at most, and few distinct rows."""
    changes = tensor[..., 1:] != tensor[..., :-1]
    rows = changes.flatten(0, -2) if tensor.dim() > 1 else changes[None]
    return len(tensor.unique()) <= 2 and bool((rows.sum(1) <= 1).all()) and len(rows.unique(dim=0)) <= len(tensor) + 1


def _values_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Returns random values distributed like the tensor's. A tensor of only two distinct values is shuffled."""
    if len(tensor.unique()) <= 2:
        return tensor.flatten()[torch.randperm(tensor.numel(), generator=generator)].view(tensor.shape)
    if not tensor.is_floating_point():
        return torch.randint(int(tensor.min()), int(tensor.max()) + 1, tensor.shape, generator=generator)
    values = tensor[tensor.isfinite()].float()
    return (values.mean() + values.std() * torch.randn(tensor.shape, generator=generator)).clamp(*values.aminmax())


def find_file_with_example_image(files: Iterable[str], example: Inputs) -> str | None:
    """Returns the first file that embeds an image of the example, as `torch.export.save` does. Noise is ignored."""
    patterns = [
        _most_varied_bytes(tensor) for tensor in images_in(example) or tensors_of(example) if is_a_picture(tensor)
    ]
    for file in (Path(name) for name in files if patterns and Path(name).stat().st_size):
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if any(content.find(pattern) >= 0 for pattern in patterns):
                return file.name
    return None


def is_a_picture(tensor: torch.Tensor) -> bool:
    """Whether neighbouring values are correlated, as in a real picture and not in noise."""
    if tensor.dim() < 2 or tensor.numel() < _BYTES_SOUGHT or len(tensor.unique()) <= 2:
        return False
    rows = tensor.float().movedim(-2, -1).flatten(0, -2)
    likeness = torch.stack([rows[:, 1:].flatten(), rows[:, :-1].flatten()]).corrcoef()[0, 1]
    return bool(likeness > _MIN_NEIGHBOUR_CORRELATION)


def _most_varied_bytes(tensor: torch.Tensor) -> bytes:
    """Returns the most varied stretch of the tensor's bytes, in memory order."""
    dense = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).contiguous()
    stored = bytes(dense.flatten().view(torch.uint8).numpy())
    starts = range(0, len(stored) - _BYTES_SOUGHT + 1, max(_BYTES_SOUGHT, len(stored) // 64))
    return max((stored[start : start + _BYTES_SOUGHT] for start in starts), key=lambda chunk: len(set(chunk)))
