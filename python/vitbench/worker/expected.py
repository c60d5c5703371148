"""The expected value of one output on one probe, and how far an answer lies from it.

cpp/core/parity.cpp measures the same for launches. Generated scripts hold the source of this file, so it depends on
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
    """The true values, shaped [images, rows, values]. Floating ones are float32."""
    noise: torch.Tensor
    """How far rounding moves each floating value, and whether it can change each other value."""
    row_axis: int = -1
    """The axis of the output that a sort or a top-k puts in order. With none, each image has one row."""
    ties: torch.Tensor | None = None
    """Tie groups, shaped [images, rows]. Rows that share a number above 0 may come in any order."""
    stride: int = 1
    """Only every `stride`-th value of a row is kept."""


class Deviation(NamedTuple):
    rms: float
    """The RMS error of the worst image, in units of the noise."""
    worst: float
    """The error of the worst value, in units of the noise."""
    mismatches: int
    """Values that are not finite where the truth is or the reverse, and labels that differ with no tie."""
    values: int
    """The number of values per image."""


def arranged(output: torch.Tensor, images: int, row_axis: int = -1, stride: int = 1) -> torch.Tensor:
    """Reshapes an output to [images, rows, values], keeping every `stride`-th value of a row."""
    rows = 1 if row_axis < 0 else output.shape[row_axis]
    moved = output if row_axis < 0 else output.movedim(row_axis, int(images > 1))
    return moved.reshape(images, rows, output.numel() // max(1, images * rows))[..., ::stride]


def in_the_truths_order(
    answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]
) -> list[torch.Tensor | None]:
    """Arranges each output like its truth, with tied rows in the truth's order. A wrong shape gives None."""
    aligned = [
        arranged(out, len(exp.truth), exp.row_axis, exp.stride) if exp and tuple(out.shape) == exp.shape else None
        for out, exp in zip(answer, expected, strict=True)
    ]
    tie_groups: dict[tuple[int, ...], list[tuple[int, torch.Tensor, Expected]]] = {}
    for index, (output, target) in enumerate(zip(aligned, expected, strict=True)):
        if output is not None and target is not None and target.ties is not None:
            tie_groups.setdefault(tuple(target.ties.shape), []).append((index, output, target))
    for outputs in tie_groups.values():  # A row's box, score and label move as one.
        output_rows = torch.cat([_row_features(output, target) for _, output, target in outputs], 2)
        truth_rows = torch.cat([_row_features(target.truth, target) for _, _, target in outputs], 2)
        order = _match_tied_rows(output_rows, truth_rows, outputs[0][2].ties)
        for index, output, _ in outputs:
            aligned[index] = output.gather(1, order[..., None].expand_as(output))
    return aligned


def _row_features(rows: torch.Tensor, expected: Expected) -> torch.Tensor:
    """Samples the columns of each row and scales them by the noise, so that rows can be matched by distance."""
    step = -(-rows.shape[2] // _MOST_COLUMNS_MATCHED)
    kept = rows[..., ::step].double().nan_to_num(0, 0, 0)
    if not expected.truth.is_floating_point():
        return kept * _WEIGHT_OF_A_LABEL
    return kept / expected.noise[..., ::step].double().median(1, keepdim=True).values


def _match_tied_rows(rows: torch.Tensor, truth: torch.Tensor, ties: torch.Tensor) -> torch.Tensor:
    """Returns the index of the output row that matches each truth row. Within a tie, the nearest are paired first."""
    order = torch.arange(ties.shape[1]).repeat(len(ties), 1)
    for image, numbers in enumerate(ties):
        for number in numbers[numbers > 0].unique():
            truth_ids = output_ids = (numbers == number).nonzero()[:, 0]
            gap = torch.cdist(
                truth[image, truth_ids], rows[image, output_ids], compute_mode="donot_use_mm_for_euclid_dist"
            )
            while len(truth_ids):
                nearest = gap.argmin(1)
                mutual = gap.argmin(0)[nearest] == torch.arange(len(truth_ids))
                order[image, truth_ids[mutual]] = output_ids[nearest[mutual]]
                left = torch.ones_like(mutual).index_fill(0, nearest[mutual], False)
                truth_ids, output_ids, gap = truth_ids[~mutual], output_ids[left], gap[~mutual][:, left]
    return order


def gaps(output: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Returns the absolute error of each floating value, or 0 where either side is not finite."""
    return (output.float() - truth).abs_().nan_to_num_(0, 0, 0)


def deviations(answer: Sequence[torch.Tensor], expected: Sequence[Expected | None]) -> list[Deviation | None]:
    """Measures each output against its truth. It gives None for a wrong shape, or where nothing is expected."""
    ordered = zip(in_the_truths_order(answer, expected), expected, strict=True)
    return [None if output is None or target is None else deviation(output, target) for output, target in ordered]


def deviation(out: torch.Tensor, expected: Expected) -> Deviation:
    """Measures the error of an output, in units of the noise. The output must already be arranged like its truth."""
    if not out.numel():
        return Deviation(0.0, 0.0, 0, 0)
    values = out[0].numel()
    if not expected.truth.is_floating_point():
        return Deviation(0.0, 0.0, int((out.ne(expected.truth) & ~expected.noise).sum()), values)
    out = out.float()
    alike = (
        (out.isfinite() & expected.truth.isfinite()) | (out == expected.truth) | (out.isnan() & expected.truth.isnan())
    )
    ratios = gaps(out, expected.truth).div_(expected.noise).flatten(1)
    rms = torch.linalg.vector_norm(ratios, dim=1).max() / values**0.5
    return Deviation(float(rms), float(ratios.max()), int((~alike).sum()), values)


def share_of(measured: Deviation | None) -> float:
    """Returns the deviation as a share of its limit. Above 1, the output is wrong."""
    return float("inf") if measured is None else share_of_limit(*measured)


def first_fault(
    names: Sequence[str], outputs: Sequence[torch.Tensor], expected: Sequence[Expected | None]
) -> str | None:
    """Describes the first output that breaks the parity rule, or returns None. Generated scripts call this."""
    if len(outputs) != len(expected):
        return f"it returns {len(outputs)} outputs, where {len(expected)} are expected"
    answer = [torch.view_as_real(out.cpu().resolve_conj()) if out.is_complex() else out.cpu() for out in outputs]
    for name, out, target, measured in zip(names, answer, expected, deviations(answer, expected), strict=True):
        title = f"output {name!r}" if name else "the output"
        if target is None:
            continue
        if measured is None or str(out.dtype) != f"torch.{target.dtype}":
            return (
                f"{title} is {out.dtype} of shape {list(out.shape)}, but should be {target.dtype} {list(target.shape)}"
            )
        if measured.mismatches:
            return f"{measured.mismatches} values of {title} are wrong labels, or not finite"
        if share_of(measured) > 1:
            return f"{title} is {share_of(measured):.3g} times as far off as rounding allows"
    return None
