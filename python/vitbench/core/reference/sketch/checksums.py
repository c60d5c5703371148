"""Reduces weights, inputs and true answers to a few checksums."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from vitbench.records.sketch import OutputSketch, Sums
from vitbench.worker.expected import Expected

# Stored results hold these sums, so their recipe is fixed.
_PERIOD, _SUMS, _PARTS, _LARGEST = 4099, 4, 16, 1e4
# These replace the values that cannot be summed. A mask filled with the dtype's lowest number counts as infinite.
_LARGEST_UNMASKED, _FOR_INFINITY, _FOR_NAN = 1e30, 1.3, 0.7


def _signs(*shape: int) -> torch.Tensor:
    """Returns fixed random signs. numpy keeps this generator the same in every release."""
    return torch.from_numpy(np.random.RandomState(0).randint(2, size=shape) * 2.0 - 1)


def _folded(values: torch.Tensor, period: int) -> torch.Tensor:
    """Returns `period` sums, each of the values whose indexes are equal modulo `period`."""
    whole = len(values) // period * period
    sums = values[:whole].view(-1, period).sum(0, dtype=torch.float64)
    sums[: len(values) - whole] += values[whole:]
    return sums


def sums_of(tensors: Iterable[Any]) -> Sums:
    """Returns the count, the norm and a few randomly signed sums of the values of all plain tensors."""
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
    return Sums(
        values,
        _round_to_ten_digits(math.sqrt(squares)),
        tuple(map(_round_to_ten_digits, (_signs(_SUMS, _PERIOD) @ total).tolist())),
    )


def sketch_of(name: str, expected: Expected | None) -> OutputSketch | None:
    """Checksums an output, with a random factor per value so that changes do not cancel. Untied rows keep order."""
    if expected is None:
        return None
    if expected.truth.is_floating_point():
        is_masked = expected.truth.abs() > _LARGEST_UNMASKED
        truth = torch.where(is_masked, expected.truth.sign() * _FOR_INFINITY, expected.truth).nan_to_num(_FOR_NAN)
        expected = expected._replace(truth=truth, noise=expected.noise.masked_fill(is_masked, 0))
    if expected.row_axis >= 0 and (expected.ties is None or not expected.ties.any()):
        expected = expected._replace(
            truth=_as_returned(expected.truth, expected), noise=_as_returned(expected.noise, expected), row_axis=-1
        )
    return _summed(
        name, expected, lambda signs: signs * torch.from_numpy(np.random.RandomState(1).uniform(0.5, 1.5, signs.shape))
    )


def first_form_of_a_sketch(name: str, expected: Expected | None) -> OutputSketch | None:
    """Checksums an output with plain signs, as in `Sketch.probes`, for comparison with an earlier release's results."""
    return expected and _summed(name, expected, lambda signs: signs)


def _as_returned(values: torch.Tensor, expected: Expected) -> torch.Tensor:
    """Undoes `arranged`: restores the axis order that the model returned, and gives each image one row."""
    place, shape = int(len(values) > 1), list(expected.shape)
    shape.insert(place, shape.pop(expected.row_axis))
    return values.reshape(shape).movedim(place, expected.row_axis).reshape(len(values), 1, -1)


def _summed(name: str, expected: Expected, factors: Callable[[torch.Tensor], torch.Tensor]) -> OutputSketch:
    """Returns weighted sums of the truth, with their noise. A short last axis is summed by column, as scales differ."""
    truth = expected.truth.double().nan_to_num(0, 0, 0)
    noise = expected.noise.double() if expected.truth.is_floating_point() else expected.noise * (1 + truth.abs().sum())
    columns = expected.shape[-1] if expected.shape and expected.row_axis != len(expected.shape) - 1 else 1
    parts = columns if 0 < columns <= _PARTS else _PARTS
    signs = factors(_signs(_PERIOD, parts))
    sums = (_folded(truth.sum(1).flatten(), signs.numel()).view_as(signs) * signs).sum(0)
    spread = _folded(noise.sum(1).flatten().square(), parts).sqrt()
    return OutputSketch(
        name,
        expected.shape,
        expected.row_axis,
        tuple(map(_round_to_ten_digits, sums.tolist())),
        tuple(float(f"{value:.3g}") for value in spread.tolist()),
    )


def _round_to_ten_digits(value: float) -> float:
    return float(f"{value:.10g}")
