"""Other values for the arguments that hold no images, such as masks, sizes and ids."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vitbench.worker.drawing import images_in
from vitbench.worker.structure import Inputs, map_tensors, tensors_of

_MASKED, _MOST_SOUGHT = -1e4, 4
# Shares of a row, for the first item of a batch and the last. A model that shrinks its mask may see only the larger.
_SOME_PADDING, _MOST_PADDING = (0.25, 0.5), (0.8, 0.6)


class Comparisons(TorchDispatchMode):
    """Notes the whole numbers that a model looks for in its tensors, such as the id of padding."""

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
        """In a tensor that held all of these values, and that are not among them."""
        seen = {number for tensor, number in self._seen if torch.isin(values, tensor).all()}
        return sorted(number for number in seen if not (values == number).any())[:_MOST_SOUGHT]


def other_arguments(
    inputs: Inputs, comparisons: Comparisons | None = None
) -> Iterator[tuple[int, list[tuple[str, Inputs]]]]:
    """For each such tensor its place among the tensors of a call, and the inputs with each other value, in words."""
    images = images_in(inputs)
    for place, tensor in enumerate(tensors_of(inputs)):
        if tensor.numel() and not tensor.is_complex() and not any(tensor is each for each in images):
            others = (
                (words, value)
                for words, value in _other_values(tensor, comparisons)
                if not value.to(tensor).equal(tensor)
            )
            yield place, [(words, _replaced(inputs, place, value)) for words, value in others]


def _replaced(inputs: Inputs, place: int, value: torch.Tensor) -> Inputs:
    places = count()
    found: Inputs = map_tensors(
        lambda old: torch.empty_like(old).copy_(value) if next(places) == place else old, inputs
    )
    return found


def _other_values(tensor: torch.Tensor, comparisons: Comparisons | None) -> Iterator[tuple[str, torch.Tensor]]:
    values, generator = tensor.double(), torch.Generator().manual_seed(0)
    is_a_mask = bool(((values == 0) | (values == 1)).all())
    if is_a_mask:
        padding, kept = _padding(tensor.shape), float(values.flatten()[0])
        yield "padding", values.masked_fill(padding, 1 - kept)
        if (more := _padding(tensor.shape, _MOST_PADDING)).sum() > padding.sum():
            yield "padding", values.masked_fill(more, 1 - kept)
        if len(values.unique()) > 1:  # A mask that has its own pattern may be the one that was compiled in.
            yield "no padding", torch.full_like(values, kept)
        elif tensor.is_floating_point() and not kept and tensor.numel() > 1:  # It may be added to the scores.
            yield "masked places", values.masked_fill(padding, _MASKED)
    for number in comparisons.sought_in(values) if comparisons and tensor.dtype != torch.bool else ():
        if number not in (0, 1) or not is_a_mask:
            yield f"the value {number}", values.masked_fill(_padding(tensor.shape), number)
    alternating = (torch.arange(tensor.numel()) % 2).view(tensor.shape)
    if tensor.is_floating_point():
        if not is_a_mask or tensor.numel() <= 4:
            factors = torch.where(alternating == 0, 0.7, 1.2) + 0.1 * torch.rand(tensor.shape, generator=generator)
            yield "other values", values * factors if values.any() else factors
    elif not is_a_mask:
        least, most = int(values.min()), int(values.max())
        yield "smaller values", (values - (alternating + 1) * max(1, most // 4)).clamp(min=min(1, least, most - 1))
        if least < most:
            yield "other values", torch.randint(least, most + 1, tensor.shape, generator=generator)


def _padding(shape: torch.Size, shares: tuple[float, float] = _SOME_PADDING) -> torch.Tensor:
    """The end of each row, and of a map's rows too."""
    if len(shape) == 0:
        return torch.ones((), dtype=torch.bool)
    share = torch.linspace(*shares, shape[0]).view(-1, *[1] * (len(shape) - 1)) if len(shape) > 1 else shares[0]

    def end_of(axis: int) -> torch.Tensor:
        left = torch.arange(shape[axis], 0, -1).view(-1, *[1] * (-axis - 1))
        return left <= (torch.as_tensor(share) * shape[axis]).clamp(min=1)

    is_a_map = len(shape) > 2 and shape[-2] > 1
    return (end_of(-1) | end_of(-2) if is_a_map else end_of(-1)).expand(shape)
