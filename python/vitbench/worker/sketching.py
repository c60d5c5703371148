"""Boils weights, inputs and true answers down to a few sums."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from vitbench.records.sketch import OutputSketch, Sums
from vitbench.worker.expected import Expected

# Stored results hold these sums, so their recipe is fixed.
_PERIOD, _SUMS, _PARTS, _LARGEST = 4099, 4, 16, 1e4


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


def sketch_of(name: str, due: Expected | None, *, with_plain_signs: bool = False) -> OutputSketch | None:
    """A short last axis keeps its columns apart, for they may be of any scale.

    Each value gets a factor of its own. With plain signs, as in `Sketch.probes`, a shift of two values can cancel.
    """
    if due is None:
        return None
    truth = due.truth.double().nan_to_num(0, 0, 0)
    noise = due.noise.double() if due.truth.is_floating_point() else due.noise * (1 + truth.abs().sum())
    columns = due.shape[-1] if due.shape and due.row_axis != len(due.shape) - 1 else 1
    parts = columns if 0 < columns <= _PARTS else _PARTS
    signs = _signs(_PERIOD, parts)
    if not with_plain_signs:
        signs *= torch.from_numpy(np.random.RandomState(1).uniform(0.5, 1.5, signs.shape))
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
