"""Chooses the probes of a model with state, whose answers hold only for one sequence of calls."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vitbench.records.answers import Varies
from vitbench.records.checklist import CheckItem, CheckOutcome, Topic
from vitbench.worker.probes import EagerCall, Probe
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import flatten


class Rewound(torch.nn.Module):
    """Runs every call on a copy of the model's current state, so that probes can be tried in any order."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        model = self.model
        with contextlib.suppress(Exception):  # One that cannot be copied still shows which probes it takes.
            model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        return model(*inputs)


def accepted_in_order(
    fresh_copy: Callable[[], EagerCall], wanted: Sequence[Probe], is_required: Callable[[Probe], bool]
) -> tuple[list[Probe], list[CheckItem]]:
    """Leaves out the probes that eager refuses after the earlier ones, as where its state has a batch of its own.

    The timed probe must still be accepted after each, for a launch goes on to time it.
    """
    probes, refused = list(wanted), []
    while (index := _first_refused(fresh_copy(), probes, is_required)) is not None:
        probe = probes.pop(index)
        topic = {Varies.SHAPE: Topic.SHAPE, Varies.ARGUMENT: Topic.ARGUMENT}.get(probe.varies, Topic.IMAGES)
        refused.append(CheckItem(topic, probe.label, CheckOutcome.DOES_NOT_APPLY, "eager rejects it after other calls"))
    return probes, refused


def _first_refused(eager: EagerCall, probes: Sequence[Probe], is_required: Callable[[Probe], bool]) -> int | None:
    """Returns the index of the first optional probe that raises or gives NaN. None if a required one raises first."""
    timed = EagerCall(Rewound(eager.module), eager.device, eager.dtype, eager.tf32)
    for index, probe in enumerate(probes):
        try:
            result = eager.raw(probe.inputs)
            if not probe.timed_shape:
                timed.raw(probes[0].inputs)
        except Exception as error:
            if lacks_memory(error):
                raise
            return None if is_required(probe) else index
        if not is_required(probe) and any(output.isnan().any() for _, output in flatten(result)):
            return index
    return None
