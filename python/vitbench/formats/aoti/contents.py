"""Inside an AOTI package. Its code is compiled and its weights cannot be read, but they can be replaced by name."""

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
    """Puts the model's weights in, one by one. Each that moves the answer by more than rounding was another."""
    package: Any = inspect.unwrap(call)
    held = {own: name for name, own in names.in_the_model(package.get_constant_fqns(), in_model).items()}
    fitted = aoti_package.fitted(file, model_name, {name: in_model[own].cpu() for own, name in held.items()})
    before, changed = question.ask(call), []
    if not fitted or any(single_probe.error(*pair) for pair in zip(question.ask(call), before, strict=True)):
        return WeightsSeen(total=len(in_model))
    # From the last, for a wrong weight near the output can hide those before it.
    for name in reversed([name for name in in_model if name in held]):
        if held[name] not in fitted:
            changed.append(Weight(name, None))
            continue
        package.load_constants({held[name]: fitted[held[name]].to(question.reference.device)}, check_full_update=False)
        after = question.ask(call)
        if _moved(before, after, question):
            changed.append(Weight(name, None))
        before = after
    return WeightsSeen(tuple(reversed(changed)), len(held), len(in_model), question.agrees(before))


def _moved(before: list[torch.Tensor], after: list[torch.Tensor], question: Question) -> bool:
    if len(after) == len(question.expected):
        return not question.agrees(before, after)
    return any(
        single_probe.error(*pair) > question.reference.precision.floor for pair in zip(before, after, strict=True)
    )
