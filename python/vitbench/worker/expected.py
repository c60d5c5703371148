"""What one output is held against on one probe, and how far an answer lies from it.

cpp/core/parity.cpp measures the same for launches. Generated scripts hold the source of this file, so it stands on
torch alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from vitbench.records.limits import share_of_limit

_MOST_COLUMNS_MATCHED = 256
# In matching rows, a label that differs weighs as much as a value that is off by this many times the noise.
_WEIGHT_OF_A_LABEL = 10.0


class Expected(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    truth: torch.Tensor
    """As [images, rows, values]. A floating one is float32."""
    noise: torch.Tensor
    """How far rounding moves each floating value, and whether it can change each other value."""
    row_axis: int = -1
    """The axis of the output that a sort or a top-k puts in order. With none, each image has one row."""
    ties: torch.Tensor | None = None
    """As [images, rows]. Rows of one number above 0 may come in any order."""
    stride: int = 1
    """Only every so many values of a row are kept."""


class Deviation(NamedTuple):
    rms: float
    """Of the worst image, in units of the noise."""
    worst: float
    """Of the worst value, in units of the noise."""
    mismatches: int
    """Values that are not finite where the truth is or the reverse, and labels that differ with no tie."""
    values: int
    """How many an image has."""


def arranged(output: torch.Tensor, images: int, row_axis: int = -1, stride: int = 1) -> torch.Tensor:
    """As [images, rows, values]."""
    rows = 1 if row_axis < 0 else output.shape[row_axis]
    moved = output if row_axis < 0 else output.movedim(row_axis, int(images > 1))
    return moved.reshape(images, rows, output.numel() // max(1, images * rows))[..., ::stride]


def in_the_truths_order(
    answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]
) -> list[torch.Tensor | None]:
    """Each output arranged as its truth is, with tied rows put in the truth's order. None for another shape."""
    found = [
        arranged(own, len(due.truth), due.row_axis, due.stride) if due and tuple(own.shape) == due.shape else None
        for own, due in zip(answer, expected, strict=True)
    ]
    together: dict[tuple[int, ...], list[tuple[int, torch.Tensor, Expected]]] = {}
    for index, (own, due) in enumerate(zip(found, expected, strict=True)):
        if own is not None and due is not None and due.ties is not None:
            together.setdefault(tuple(due.ties.shape), []).append((index, own, due))
    for outputs in together.values():  # A row's box, score and label move as one.
        own_rows = torch.cat([_to_match(own, due) for _, own, due in outputs], 2)
        due_rows = torch.cat([_to_match(due.truth, due) for _, _, due in outputs], 2)
        order = _order(own_rows, due_rows, outputs[0][2].ties)
        for index, own, _ in outputs:
            found[index] = own.gather(1, order[..., None].expand_as(own))
    return found


def _to_match(rows: torch.Tensor, due: Expected) -> torch.Tensor:
    step = -(-rows.shape[2] // _MOST_COLUMNS_MATCHED)
    kept = rows[..., ::step].double().nan_to_num(0, 0, 0)
    if not due.truth.is_floating_point():
        return kept * _WEIGHT_OF_A_LABEL
    return kept / due.noise[..., ::step].double().median(1, keepdim=True).values


def _order(own: torch.Tensor, due: torch.Tensor, ties: torch.Tensor) -> torch.Tensor:
    """For each row of the truth, which row of the answer it is. Within a tie, the nearest are paired first."""
    order = torch.arange(ties.shape[1]).repeat(len(ties), 1)
    for image, numbers in enumerate(ties):
        for number in numbers[numbers > 0].unique():
            wanted = given = (numbers == number).nonzero()[:, 0]
            apart = torch.cdist(due[image, wanted], own[image, given], compute_mode="donot_use_mm_for_euclid_dist")
            while len(wanted):
                nearest = apart.argmin(1)
                mutual = apart.argmin(0)[nearest] == torch.arange(len(wanted))
                order[image, wanted[mutual]] = given[nearest[mutual]]
                left = torch.ones_like(mutual).index_fill(0, nearest[mutual], False)
                wanted, given, apart = wanted[~mutual], given[left], apart[~mutual][:, left]
    return order


def gaps(own: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """How far each floating value is off. It is 0 where either is not finite."""
    return (own.float() - truth).abs_().nan_to_num_(0, 0, 0)


def deviations(answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]) -> list[Deviation | None]:
    """None for an output of another shape, and for one of which nothing is expected."""
    ordered = zip(in_the_truths_order(answer, expected), expected, strict=True)
    return [None if own is None or due is None else deviation(own, due) for own, due in ordered]


def deviation(own: torch.Tensor, due: Expected) -> Deviation:
    """Of an output that is arranged as its truth is."""
    if not own.numel():
        return Deviation(0.0, 0.0, 0, 0)
    values = own[0].numel()
    if not due.truth.is_floating_point():
        return Deviation(0.0, 0.0, int((own.ne(due.truth) & ~due.noise).sum()), values)
    own = own.float()
    alike = (own.isfinite() & due.truth.isfinite()) | (own == due.truth) | (own.isnan() & due.truth.isnan())
    times = gaps(own, due.truth).div_(due.noise).flatten(1)
    rms = torch.linalg.vector_norm(times, dim=1).max() / values**0.5
    return Deviation(float(rms), float(times.max()), int((~alike).sum()), values)


def share_of(found: Deviation | None) -> float:
    """Of its limit. Above 1, an output is wrong."""
    return float("inf") if found is None else share_of_limit(*found)


def first_fault(
    names: Sequence[str], outputs: Sequence[torch.Tensor], expected: Sequence[Expected | None]
) -> str | None:
    """The exact standard, for a script that stands alone."""
    if len(outputs) != len(expected):
        return f"it returns {len(outputs)} outputs, where {len(expected)} are due"
    answer = [torch.view_as_real(each.cpu().resolve_conj()) if each.is_complex() else each.cpu() for each in outputs]
    for name, own, due, found in zip(names, answer, expected, deviations(answer, expected), strict=True):
        title = f"output {name!r}" if name else "the output"
        if due is None:
            continue
        if found is None or str(own.dtype) != f"torch.{due.dtype}":
            return (
                f"{title} is {own.dtype} in the shape {list(own.shape)}, where {due.dtype} in {list(due.shape)} is due"
            )
        if found.mismatches:
            return f"{found.mismatches} values of {title} are wrong labels, or not finite"
        if share_of(found) > 1:
            return f"{title} is {share_of(found):.3g} times as far off as rounding allows"
    return None
