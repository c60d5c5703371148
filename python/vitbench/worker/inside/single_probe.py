"""Runs the model or a file on one probe, while looking for the cause of a fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from vitbench import models
from vitbench.records.case import Reference
from vitbench.records.job import StoredModel
from vitbench.worker import probes
from vitbench.worker.expected import Expected, arranged, deviations, share_of
from vitbench.worker.probes import Answer, Probe, answer_of, norm_of
from vitbench.worker.structure import Inputs, placed


def error(actual: torch.Tensor, truth: torch.Tensor) -> float:
    """Returns the RMS difference relative to the truth's RMS value, or inf if shapes or non-finite places differ."""
    if actual.shape != truth.shape or not actual.isfinite().equal(truth.isfinite()):
        return math.inf
    return norm_of(actual.double() - truth.double()) / (norm_of(truth) or math.sqrt(max(1, truth.numel())))


@dataclass(frozen=True)
class Question:
    model: StoredModel
    probe: Probe

    @property
    def reference(self) -> Reference:
        return self.model.reference

    @cached_property
    def expected(self) -> list[Expected | None]:
        return probes.expected_of(self.model.folder, self.probe)

    @property
    def inputs(self) -> Inputs:
        return placed(self.probe.inputs, self.reference.device, models.dtype_of(self.reference.precision))

    def ask(self, call: Callable[..., Any]) -> Answer:
        with torch.inference_mode():
            return answer_of(call(*self.inputs))

    def try_asking(self, call: Callable[..., Any]) -> Answer:
        """Returns the outputs of `call` on the probe, or an empty list if it raises."""
        try:
            return self.ask(call)
        except Exception:
            return []

    def agrees(self, answer: Answer, wanted: Answer | None = None) -> bool:
        """Tells whether the answer matches the truth, or `wanted` if that is given, by the exact standard."""
        expected = self.expected
        if len(answer) != len(expected) or (wanted is not None and len(wanted) != len(expected)):
            return False
        if wanted is not None:
            if any(
                target and tuple(output.shape) != target.shape for output, target in zip(wanted, expected, strict=True)
            ):
                return False
            expected = [
                old and old._replace(truth=arranged(out, len(old.truth), old.row_axis, old.stride).to(old.truth.dtype))
                for out, old in zip(wanted, expected, strict=True)
            ]
        pairs = zip(deviations(answer, expected), expected, strict=True)
        return all(target is None or share_of(deviation) <= 1 for deviation, target in pairs)
