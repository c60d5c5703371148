"""Generates other values for the arguments that hold no images, such as masks, sizes and ids."""

from collections.abc import Iterable, Iterator
from itertools import combinations, count
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vitbench.worker.drawing import images_in
from vitbench.worker.structure import Inputs, map_tensors, tensors_of

_MASKED, _MOST_SOUGHT, _MOST_VALUES_SHOWN, _MOST_OPTIONS = -1e4, 4, 6, 8
# The padded share of a row, for a batch's first and last item. A model that shrinks its mask may see only the larger.
_SOME_PADDING, _MOST_PADDING = (0.25, 0.5), (0.8, 0.6)


class Comparisons(TorchDispatchMode):
    """Records the integers that a model compares its tensors with, such as the id of padding."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[torch.Tensor, int]] = []

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_a_comparison = operator.__name__.partition(".")[0] in ("eq", "ne")
        if is_a_comparison and type(args[1]) is int and not args[0].is_nested:
            self._seen.append((args[0].detach().to("cpu", torch.float64, copy=True), args[1]))
        return operator(*args, **(kwargs or {}))

    def sought_in(self, values: torch.Tensor) -> list[int]:
        """Returns integers, absent from `values`, that the model compared with a tensor holding all of `values`."""
        compared = {number for tensor, number in self._seen if torch.isin(values, tensor).all()}
        return sorted(number for number in compared if not (values == number).any())[:_MOST_SOUGHT]


class OtherValue(NamedTuple):
    words: str
    """A label such as "padding in mask" or "has_hint = 1", with {} for the tensor's name."""
    place: int
    """The tensor's position among the tensors of a call."""
    value: torch.Tensor


def other_values(inputs: Inputs, images: int, comparisons: Comparisons | None = None) -> dict[int, list[OtherValue]]:
    """Returns other values to try for each non-image tensor, keyed by its position. `images` is the batch size."""
    pictures, others = images_in(inputs), {}
    for place, tensor in enumerate(tensors_of(inputs)):
        if tensor.numel() and not tensor.is_complex() and not any(tensor is picture for picture in pictures):
            drawn = ((words, value.to(tensor)) for words, value in _other_values(tensor, images, comparisons))
            others[place] = [
                OtherValue(in_words(value, words), place, value) for words, value in drawn if not value.equal(tensor)
            ]
    return others


def in_words(value: torch.Tensor, otherwise: str) -> str:
    """Returns a label with {} for the tensor's name. It lists the values if they are few, and else says `otherwise`."""
    if value.numel() > _MOST_VALUES_SHOWN:
        return f"{otherwise} in {{}}"
    shown = [f"{number:.4g}" if isinstance(number, float) else str(number) for number in value.flatten().tolist()]
    return f"{{}} = {shown[0]}" if len(shown) == 1 else f"{{}} = [{', '.join(shown)}]"


def with_values(inputs: Inputs, others: Iterable[OtherValue]) -> Inputs:
    values, places = {other.place: other.value for other in others}, count()

    def replaced(old: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(old).copy_(values[place]) if (place := next(places)) in values else old

    changed: Inputs = map_tensors(replaced, inputs)
    return changed


def single_and_paired_variants(inputs: Inputs, images: int) -> Iterator[Inputs]:
    """Yields the inputs with each other value, then with each pair of them. Standalone scripts use it."""
    candidates = [other for others in other_values(inputs, images).values() for other in others]
    yield from (with_values(inputs, [other]) for other in candidates)
    yield from (with_values(inputs, pair) for pair in combinations(candidates, 2) if pair[0].place != pair[1].place)


def _other_values(
    tensor: torch.Tensor, images: int, comparisons: Comparisons | None
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields labelled variants of a tensor, which differ from image to image. A per-image flag stays 0 or 1."""
    values, generator = tensor.double(), torch.Generator().manual_seed(0)
    is_binary = bool(((values == 0) | (values == 1)).all())
    is_a_flag = is_binary and tensor.numel() in (1, images)
    if is_binary:
        padding, kept = _padding(tensor.shape), float(values.flatten()[0])
        if is_a_flag:
            yield "flipped flags", 1 - values
            padding = torch.arange(tensor.numel()).view(tensor.shape) % 2 == 1
        yield "padding", values.masked_fill(padding, 1 - kept)
        if not is_a_flag and (more := _padding(tensor.shape, _MOST_PADDING)).sum() > padding.sum():
            yield "padding", values.masked_fill(more, 1 - kept)
        if not is_a_flag and tensor.shape[-1] <= _MOST_OPTIONS:  # Padding never reaches the first of a few options.
            yield "a flipped first value", torch.cat([1 - values[..., :1], values[..., 1:]], -1)
        if len(values.unique()) > 1:  # A mask that has its own pattern may be the one that was compiled in.
            yield "no padding", torch.full_like(values, kept)
        elif tensor.is_floating_point() and not kept and not is_a_flag:  # It may be added to the scores.
            yield "masked places", values.masked_fill(padding, _MASKED)
    for number in comparisons.sought_in(values) if comparisons and tensor.dtype != torch.bool else ():
        if number not in (0, 1) or not is_binary:
            yield f"the value {number}", values.masked_fill(_padding(tensor.shape), number)
    alternating = (torch.arange(tensor.numel()) % 2).view(tensor.shape)
    if tensor.is_floating_point():
        if not is_binary or (not is_a_flag and tensor.numel() <= 4 * images):
            factors = torch.where(alternating == 0, 0.7, 1.2) + 0.1 * torch.rand(tensor.shape, generator=generator)
            yield (
                "values scaled by 0.7 to 1.3" if values.any() else "values of 0.7 to 1.3",
                (values * factors if values.any() else factors),
            )
    elif not is_binary:
        least, most = int(values.min()), int(values.max())
        row = torch.arange(len(values)).view(-1, *[1] * (values.dim() - 1)) if values.dim() > 1 else torch.tensor(0)
        steps = (alternating + row) % 3 + 1
        yield "smaller values", (values - steps * max(1, most // 4)).clamp(min=min(1, least, most - 1))
        if least < most:
            yield "other values", torch.randint(least, most + 1, tensor.shape, generator=generator)


def _padding(shape: torch.Size, shares: tuple[float, float] = _SOME_PADDING) -> torch.Tensor:
    """Returns a mask that is true at the end of each row, and for a 2D map in its last rows too."""
    if len(shape) == 0:
        return torch.ones((), dtype=torch.bool)
    share = torch.linspace(*shares, shape[0]).view(-1, *[1] * (len(shape) - 1)) if len(shape) > 1 else shares[0]

    def end_of(axis: int) -> torch.Tensor:
        left = torch.arange(shape[axis], 0, -1).view(-1, *[1] * (-axis - 1))
        return left <= (torch.as_tensor(share) * shape[axis]).clamp(min=1)

    is_a_map = len(shape) > 2 and shape[-2] > 1
    return (end_of(-1) | end_of(-2) if is_a_map else end_of(-1)).expand(shape)
