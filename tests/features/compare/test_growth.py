"""A slowdown between two sides names the modules and the operators that grew."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from fake_launcher import FakeLauncher, ready
from vitbench.core.pipeline.pipeline import judged
from vitbench.features.compare.sides.growth import with_what_grew
from vitbench.records.errors import Cause, Failure
from vitbench.records.profile import Profile, ProfileStep
from vitbench.records.result import Change, Command, Shift

BEFORE = (ProfileStep("aten::linear", 600, "mlp"), ProfileStep("aten::gelu", 400, "act"))
AFTER = (replace(BEFORE[0], time_us=610), ProfileStep("aten::sort", 500, "act"), replace(BEFORE[1], time_us=390))


def told(*profiles):
    cases, answers = ready("fx"), iter(profiles)
    rows = [judged(FakeLauncher({"fx": us}).observer(), [cases], Command.RUN).result.cases[1] for us in (1000, 1500)]
    launcher = SimpleNamespace(
        scratch=Path, toolchains=[SimpleNamespace(compiler_cache="")], threads=1, ask=lambda *_: next(answers)
    )
    sides = [(cases[1], row) for row in rows]
    return with_what_grew(launcher, Change("fx", Shift.SLOWER, "Slower."), sides).message.splitlines()


def test_only_what_explains_a_share_of_the_growth_is_named():
    assert told(Profile(BEFORE, BEFORE), Profile(AFTER, BEFORE)) == [
        "Slower.",
        "Modules that grew: act, from 400 µs to 890 µs.",
        "Operators that grew: aten::sort, from 0.00 µs to 500 µs.",
    ]


def test_a_profile_that_fails_leaves_the_slowdown_standing():
    slower, why = told(Profile(BEFORE, BEFORE), Failure(Cause.RAISED, "no profiler"))
    assert slower == "Slower."
    assert "no profiler" in why
