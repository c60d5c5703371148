"""The exit codes."""

import pytest

from vitbench.records.finding import GAPS, Finding, Kind
from vitbench.records.gate import Gate, parse_gate
from vitbench.records.result import CaseResult, Command, Environment, Result
from vitbench.records.words import Precision, Verdict


def case(verdict, **more):
    return CaseResult("id", "model", "aoti", "cpu", Precision.FLOAT32, 1, (8, 8), verdict and Verdict(verdict), **more)


def having(kind, verdict="ok", **more):
    return case(verdict, findings=(Finding(kind),), **more)


HAZARDOUS = having(Kind.HAZARD)


@pytest.mark.parametrize(
    ("cases", "gate", "code"),
    [
        ([case("ok"), HAZARDOUS], Gate(), 0),
        ([case("slow"), case(None), case("broken")], Gate(), 1),
        ([case("unverifiable")], Gate(), 1),
        ([case("slow"), case(None)], Gate(), 2),
        ([case("ok"), case("slow")], Gate(), 3),
        ([], Gate(), 2),
        ([case("unavailable")], Gate(), 0),
        ([case("unavailable", asked_by_name=True)], Gate(), 1),
        ([case("broken", expected=Verdict.BROKEN)], Gate(), 0),
        ([case("slow", expected=Verdict.BROKEN)], Gate(), 3),
        ([HAZARDOUS], Gate(frozenset({"hazard"})), 1),
        ([case("slow")], Gate(frozenset({"slow"})), 1),
        ([case("slow", expected=Verdict.SLOW, findings=HAZARDOUS.findings)], Gate(frozenset({"hazard"})), 1),
        ([case("broken", expected=Verdict.BROKEN)], Gate(frozenset({"broken"})), 1),
        ([case("broken", expected=Verdict.BROKEN)], Gate(frozenset({"hazard"})), 0),
        ([case("broken"), case("slow")], Gate(lenient=True), 0),
        ([case("broken"), case(None)], Gate(lenient=True), 2),
        *(([having(kind)], Gate(), 2) for kind in GAPS),
        *(([having(kind)], Gate(lenient=True), 2) for kind in GAPS),
        *(([having(kind)], parse_gate([kind]), 1) for kind in GAPS),
        ([having(Kind.SHORT_SOAK)], parse_gate(["incomplete"]), 1),
        ([having(Kind.STALE, "slow")], Gate(), 2),
        ([having(Kind.STALE, "broken")], Gate(), 1),
        ([having(Kind.STALE, "broken", expected=Verdict.BROKEN)], Gate(), 2),
        ([having(Kind.EAGER_UNDER_LOAD)], parse_gate(["hazard"]), 0),
    ],
)
def test_the_first_code_that_applies(cases, gate, code):
    assert gate.of_result(Result(1, "", Environment(), tuple(cases))) == code


def test_a_winner_whose_soak_was_too_short_still_wins_and_exits_2():
    winner = having(Kind.SHORT_SOAK)
    assert Gate().can_win_tuning(winner)
    assert Gate().of_result(Result(1, "", Environment(), (winner,), Command.TUNE, best=winner.id)) == 2
