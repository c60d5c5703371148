"""Errors of single values, and a rough rule for whether two answers agree. It gives no verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.records.case import Reference
from vitbench.records.launch import Distance, Output
from vitbench.worker import models
from vitbench.worker.probes import Answer, Probe, answer_of
from vitbench.worker.structure import Inputs, placed

_ROUNDINGS = 3
_HUGE = 1e100


def distance(actual: torch.Tensor, truth: torch.Tensor) -> Distance:
    """As cpp/core/parity.h defines it, with the truth's own RMS value for the unit."""
    actual, truth = actual.flatten().double(), truth.flatten().double()
    finite = actual.isfinite() & truth.isfinite()
    mismatches = int((~finite & (actual != truth) & ~(actual.isnan() & truth.isnan())).sum())
    actual, truth = actual[finite].clamp(-_HUGE, _HUGE), truth[finite].clamp(-_HUGE, _HUGE)
    if not len(truth):
        return Distance(0.0, 0.0, 0.0, None, None, mismatches)
    unit, gaps = float(truth.square().mean().sqrt()) or 1.0, (actual - truth).abs()
    peak = float((gaps / (unit + truth.abs())).max())
    return Distance(float(gaps.square().mean().sqrt()) / unit, peak, float(gaps.max()), None, None, mismatches)


def error(actual: torch.Tensor, truth: torch.Tensor) -> float:
    if actual.shape != truth.shape:
        return math.inf
    found = distance(actual, truth)
    return math.inf if found.mismatches else found.error


def measured(actual: torch.Tensor, truth: torch.Tensor) -> Output:
    dtype = str(actual.dtype).removeprefix("torch.")
    return Output(dtype, tuple(actual.shape), distance(actual, truth) if actual.shape == truth.shape else None)


@dataclass(frozen=True)
class Question:
    """One probe, to put to the model or the file."""

    reference: Reference
    probe: Probe

    @property
    def inputs(self) -> Inputs:
        return placed(self.probe.inputs, self.reference.device, models.dtype_of(self.reference.precision))

    def ask(self, call: Callable[..., Any]) -> Answer:
        with torch.inference_mode():
            return answer_of(call(*self.inputs))

    def try_asking(self, call: Callable[..., Any]) -> Answer:
        """Empty where it raises."""
        try:
            return self.ask(call)
        except Exception:
            return []

    def excess(self, answer: Answer, wanted: Answer | None = None) -> list[float]:
        """For each output, how far it lies from the truth or from `wanted`. Rounding stays below 1."""
        truth = self.probe.truth
        wanted = truth if wanted is None else wanted
        if not len(answer) == len(wanted) == len(truth):
            return [math.inf] * len(truth)
        allowed = [
            max(_ROUNDINGS * error(eager, true), self.reference.precision.floor)
            for eager, true in zip(self.probe.eager, truth, strict=True)
        ]
        return [
            0.0 if math.isinf(most) else error(actual, other) / most
            for actual, other, most in zip(answer, wanted, allowed, strict=True)
        ]

    def agrees(self, answer: Answer, wanted: Answer | None = None) -> bool:
        return max(self.excess(answer, wanted)) <= 1
