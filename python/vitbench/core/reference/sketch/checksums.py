"""Boils weights, inputs and true answers down to a few sums."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from vitbench.records.sketch import OutputSketch, Sums
from vitbench.worker.expected import Expected

# Stored results hold these sums, so their recipe is fixed.
_PERIOD, _SUMS, _PARTS, _LARGEST = 4099, 4, 16, 1e4
# What stands for the values that cannot be summed. A mask of the lowest number counts as infinite.
_LARGEST_UNMASKED, _FOR_INFINITY, _FOR_NAN = 1e30, 1.3, 0.7


def _signs(*shape: int) -> torch.Tensor:
    """numpy keeps this generator the same in every release."""
    return torch.from_numpy(np.random.RandomState(0).randint(2, size=shape) * 2.0 - 1)


def _folded(values: torch.Tensor, period: int) -> torch.Tensor:
    """The sum of every so many values."""
    whole = len(values) // period * period
    sums = values[:whole].view(-1, period).sum(0, dtype=torch.float64)
    sums[: len(values) - whole] += values[whole:]
    return sums


def sums_of(tensors: Iterable[Any]) -> Sums:
    total, squares, values = torch.zeros(_PERIOD, dtype=torch.float64), 0.0, 0
    for tensor in tensors:
        if (
            type(tensor) is torch.Tensor
            and tensor.layout is torch.strided
            and not (tensor.is_quantized or tensor.is_complex())
        ):
            flat = tensor.detach().flatten().float().cpu().nan_to_num(0).clamp(-_LARGEST, _LARGEST)
            total, squares, values = (
                total + _folded(flat, _PERIOD),
                squares + float(flat.norm()) ** 2,
                values + len(flat),
            )
    return Sums(values, _short(math.sqrt(squares)), tuple(map(_short, (_signs(_SUMS, _PERIOD) @ total).tolist())))


def sketch_of(name: str, due: Expected | None) -> OutputSketch | None:
    """Each value gets a factor of its own, so that no two changes cancel. Rows keep their order unless some tie."""
    if due is None:
        return None
    if due.truth.is_floating_point():
        is_masked = due.truth.abs() > _LARGEST_UNMASKED
        truth = torch.where(is_masked, due.truth.sign() * _FOR_INFINITY, due.truth).nan_to_num(_FOR_NAN)
        due = due._replace(truth=truth, noise=due.noise.masked_fill(is_masked, 0))
    if due.row_axis >= 0 and (due.ties is None or not due.ties.any()):
        due = due._replace(truth=_as_returned(due.truth, due), noise=_as_returned(due.noise, due), row_axis=-1)
    return _summed(
        name, due, lambda signs: signs * torch.from_numpy(np.random.RandomState(1).uniform(0.5, 1.5, signs.shape))
    )


def first_form_of_a_sketch(name: str, due: Expected | None) -> OutputSketch | None:
    """With plain signs, as in `Sketch.probes`. It is what a result of an earlier release can be compared with."""
    return due and _summed(name, due, lambda signs: signs)


def _as_returned(values: torch.Tensor, due: Expected) -> torch.Tensor:
    """Undoes `arranged`, and gives each image one row."""
    place, shape = int(len(values) > 1), list(due.shape)
    shape.insert(place, shape.pop(due.row_axis))
    return values.reshape(shape).movedim(place, due.row_axis).reshape(len(values), 1, -1)


def _summed(name: str, due: Expected, factors: Callable[[torch.Tensor], torch.Tensor]) -> OutputSketch:
    """A short last axis keeps its columns apart, for they may be of any scale."""
    truth = due.truth.double().nan_to_num(0, 0, 0)
    noise = due.noise.double() if due.truth.is_floating_point() else due.noise * (1 + truth.abs().sum())
    columns = due.shape[-1] if due.shape and due.row_axis != len(due.shape) - 1 else 1
    parts = columns if 0 < columns <= _PARTS else _PARTS
    signs = factors(_signs(_PERIOD, parts))
    sums = (_folded(truth.sum(1).flatten(), signs.numel()).view_as(signs) * signs).sum(0)
    spread = _folded(noise.sum(1).flatten().square(), parts).sqrt()
    return OutputSketch(
        name,
        due.shape,
        due.row_axis,
        tuple(map(_short, sums.tolist())),
        tuple(float(f"{each:.3g}") for each in spread.tolist()),
    )


def _short(value: float) -> float:
    return float(f"{value:.10g}")
