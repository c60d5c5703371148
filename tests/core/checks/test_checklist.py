"""Every item starts as not checked, so a step that is skipped cannot cause a pass."""

from dataclasses import replace

import pytest

from fake_launcher import FakeLauncher, ready
from vitbench.core.checks.verdicts import judge
from vitbench.core.pipeline import observing
from vitbench.core.pipeline.pipeline import judged
from vitbench.records.case import Validation
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Command


def outcomes(case):
    return {f"{item.topic} {item.subject}".strip(): str(item.outcome) for item in case.checks}


def test_a_right_file_passes_every_item_and_a_wrong_one_leaves_the_later_ones_unchecked():
    result = judged(FakeLauncher(errors={"aoti": 0.5}).observer(), [ready("fx", "aoti")], Command.RUN).result
    _, right, wrong = map(outcomes, result.cases)
    assert right == dict.fromkeys(["file", "calls", "images drawn", "output", "side_effects", "speed"], "passed")
    assert wrong == {**right, "images drawn": "failed", "output": "not_checked", "speed": "not_checked"}


@pytest.mark.parametrize(
    ("owner", "step", "skipping", "options", "topic"),
    [
        (observing, "put_under_load", lambda *arguments: arguments[-1], {"callers": 2}, "under_load"),
        (observing, "validated", lambda *arguments: arguments[-1], {}, "accuracy"),
        (observing.Observer, "_try_other_precisions", lambda _, groups: groups, {}, "other_precision"),
    ],
)
def test_a_step_that_is_skipped_exits_2(monkeypatch, owner, step, skipping, options, topic):
    monkeypatch.setattr(owner, step, skipping)
    eager, file = ready("onnx")
    file = replace(file, case=replace(file.case, validation=Validation("val"))) if topic == "accuracy" else file
    result = judged(FakeLauncher().observer(**options), [[eager, file]], Command.RUN).result
    assert outcomes(result.cases[1])[topic] == "not_checked"
    assert topic in result.cases[1].findings[0].message
    assert Gate().of_result(result) is Exit.USAGE


def test_a_case_without_a_list_never_passes():
    eager, file = judged(FakeLauncher().observer(), [ready("fx")], Command.RUN).groups[0].cases.values()
    assert judge(replace(file, checklist=()), eager).verdict is None
