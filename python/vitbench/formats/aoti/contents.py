"""Looks inside an AOTI package. Its code is compiled, and its weights can be replaced by name but not read."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from vitbench.formats.aoti import package as aoti_package
from vitbench.formats.aoti import worker as aoti
from vitbench.records.contents import Weight, WeightsSeen
from vitbench.records.user_file import Calling
from vitbench.worker.inside import names, single_probe
from vitbench.worker.inside.opened import Opened
from vitbench.worker.inside.single_probe import Question


def open_file(file: str, device: str, calling: Calling) -> Opened:
    call, model_name = aoti.load(file, device, calling), calling.model_name or "model"
    return Opened(call, lambda in_model, question: _compare_weights(call, file, model_name, in_model, question))


def _compare_weights(
    call: Callable[..., Any], file: str, model_name: str, in_model: Mapping[str, torch.Tensor], question: Question
) -> WeightsSeen:
    """Loads the model's weights into the package one by one. A weight differed if the output moves beyond rounding."""
    package: Any = inspect.unwrap(call)
    fqns = {key: name for name, key in names.in_the_model(package.get_constant_fqns(), in_model).items()}
    fitted = aoti_package.fitted(file, model_name, {name: in_model[key].cpu() for key, name in fqns.items()})
    before, changed = question.ask(call), []
    if not fitted or any(single_probe.error(*pair) for pair in zip(question.ask(call), before, strict=True)):
        return WeightsSeen(total=len(in_model))
    # Start from the last, because a wrong weight near the output can hide those before it.
    for name in reversed([name for name in in_model if name in fqns]):
        if fqns[name] not in fitted:
            changed.append(Weight(name, None))
            continue
        package.load_constants({fqns[name]: fitted[fqns[name]].to(question.reference.device)}, check_full_update=False)
        after = question.ask(call)
        if _outputs_differ(before, after, question):
            changed.append(Weight(name, None))
        before = after
    return WeightsSeen(tuple(reversed(changed)), len(fqns), len(in_model), question.agrees(before))


def _outputs_differ(before: list[torch.Tensor], after: list[torch.Tensor], question: Question) -> bool:
    if len(after) == len(question.expected):
        return not question.agrees(before, after)
    return any(
        single_probe.error(*pair) > question.reference.precision.floor for pair in zip(before, after, strict=True)
    )
