"""One probe, to put to the model or to a file while looking for the cause of a fault."""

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
    """The RMS difference, over the truth's RMS value."""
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
        """Empty where it raises."""
        try:
            return self.ask(call)
        except Exception:
            return []

    def agrees(self, answer: Answer, wanted: Answer | None = None) -> bool:
        """With the truth, or with `wanted`, by the exact standard."""
        expected = self.expected
        if len(answer) != len(expected) or (wanted is not None and len(wanted) != len(expected)):
            return False
        if wanted is not None:
            if any(due and tuple(own.shape) != due.shape for own, due in zip(wanted, expected, strict=True)):
                return False
            expected = [
                due and due._replace(truth=arranged(own, len(due.truth), due.row_axis, due.stride).to(due.truth.dtype))
                for own, due in zip(wanted, expected, strict=True)
            ]
        found = zip(deviations(answer, expected), expected, strict=True)
        return all(due is None or share_of(own) <= 1 for own, due in found)
