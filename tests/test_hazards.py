"""What is said of inputs that a file was not exported for, and of those that could not be tried."""

import dataclasses
from types import SimpleNamespace

import pytest

from vitbench.host.hazards import probe_hazards
from vitbench.host.specs import parse_model
from vitbench.judge.verdicts import rule_on
from vitbench.records.case import Case, Dynamic, Reference
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.formats import Format, Target
from vitbench.records.launch import Check, Distance, LaunchRecord, Output, Stage
from vitbench.records.manifest import HazardInfo, OutputInfo, ProbeInfo, ReferenceManifest, Survey
from vitbench.records.words import Precision, Weights

SURVEY = Survey(
    size=(8, 8),
    size_range=None,
    size_step=1,
    weights=Weights.OWN,
    images=1,
    outputs=(OutputInfo("", True, 10, 1.0),),
    as_tuples=None,
    probes=(ProbeInfo("8x8", True, (1, (8, 8))),),
    hazards=(HazardInfo("channels_last", True),),
    copy_error=0,
    stateful=False,
    float64_problem=None,
    model_files=(),
    model_class=("tiny", "ViT"),
    model_arguments="{}",
    arguments=1,
)


def answer(error):
    return (Output("float32", (1, 10), Distance(error, error, error, 1.0, 1.0, 0)),)


def ruling(hazard_launch, batches=None):
    reference = Reference(parse_model("timm:vit"), "cpu", Precision.FLOAT32, 2, None, Dynamic(batches))
    launch = LaunchRecord(eager={0: answer(1e-7)}, checks=[Check(Stage.FIRST_CALLS, 0, answer(1e-7))])
    eager = Evidence(
        "", Case(reference, Target(Format.EAGER)), ReferenceManifest("", (8, 8), SURVEY), launches=[launch]
    )
    checks, cut_short = probe_hazards(
        SimpleNamespace(model=SimpleNamespace(survey=SURVEY), run=lambda *_, **__: hazard_launch)
    )
    package = dataclasses.replace(
        eager, case=Case(reference, Target(Format.AOTI)), hazards=checks, hazards_cut_short=cut_short
    )
    return rule_on(package, eager)


@pytest.mark.parametrize(
    ("cause", "verdict", "kind"), [(Cause.RAISED, "broken", "load_failed"), (Cause.MEMORY, "ok", "hazard")]
)
def test_a_hazard_launch_that_does_not_load_is_not_passed_over(cause, verdict, kind):
    found = ruling(LaunchRecord(Stage.LOAD, failure=Failure(cause, "it did not load")))
    assert (found.verdict, [(each.kind, "it did not load" in each.message) for each in found.findings]) == (
        verdict,
        [(kind, True)],
    )


@pytest.mark.parametrize(("batches", "offered"), [(None, True), ((2, 8), True), ((1, 8), False)])
def test_no_remedy_would_refuse_a_promised_batch(batches, offered):
    (hazard,) = ruling(LaunchRecord(Stage.HAZARDS, checks=[Check(Stage.HAZARDS, 0, answer(0.5))]), batches).findings
    assert ("AOTI_RUNTIME_CHECK_INPUTS" in hazard.remedy) == offered
