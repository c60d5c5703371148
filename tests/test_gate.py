"""The exit codes."""

import pytest

from vitbench.records.finding import Finding, Kind
from vitbench.records.gate import Gate
from vitbench.records.result import CaseResult, Environment, Result
from vitbench.records.words import Precision, Verdict


def case(verdict, **more):
    return CaseResult("id", "model", "aoti", "cpu", Precision.FLOAT32, 1, (8, 8), verdict and Verdict(verdict), **more)


HAZARDOUS = case("ok", findings=(Finding(Kind.HAZARD, "", ""),))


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
    ],
)
def test_the_first_code_that_applies(cases, gate, code):
    assert gate.of_result(Result(1, "", Environment(), tuple(cases))) == code
