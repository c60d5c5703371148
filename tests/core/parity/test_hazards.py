"""What is said of inputs that a file was not exported for, and of those that could not be tried."""

import dataclasses
from types import SimpleNamespace

import pytest

from fake_launcher import FACTS, answer
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.verdicts import judge
from vitbench.core.pipeline.hazards import probe_hazards
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.gate import parse_gate
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.target import EAGER, Target
from vitbench.records.words import Precision


def ruling(hazard_launch):
    reference = Reference(parse_model("timm:vit"), "cpu", Precision.FLOAT32, 2, None)
    launch = Observation(checks=[Check(Stage.FIRST_CALLS, 0, answer(1e-7))])
    eager = Evidence("", Case(reference, Target(EAGER)), ReferenceManifest("", (8, 8), FACTS), launches=[launch])
    checks, cut_short = probe_hazards(
        SimpleNamespace(run=lambda *_, **__: hazard_launch), SimpleNamespace(model=SimpleNamespace(facts=FACTS))
    )
    package = dataclasses.replace(
        eager, case=Case(reference, Target("aoti")), hazards=checks, hazards_cut_short=cut_short
    )
    return judge(with_checklist(package), eager)


@pytest.mark.parametrize(
    ("cause", "verdict", "kind"), [(Cause.RAISED, "broken", "load_failed"), (Cause.MEMORY, "ok", "hazards_untried")]
)
def test_a_hazard_launch_that_does_not_load_is_not_passed_over(cause, verdict, kind):
    found = ruling(Observation(Stage.LOAD, failure=Failure(cause, "it did not load")))
    assert found.verdict == verdict
    assert [(each.kind, "it did not load" in each.message) for each in found.findings] == [(kind, True)]


def test_fail_on_hazard_does_not_pass_what_was_never_tried():
    assert "hazards_untried" in parse_gate(["hazard"]).fail_on
