"""What a reviewer reads first in the Markdown of `diff`: what changed, and whether it blocks the merge."""

from vitbench.core.presenting import wording
from vitbench.records.finding import Kind
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import CaseResult, Result, Shift
from vitbench.records.target import EAGER
from vitbench.records.words import listed

_PHRASES: dict[str, str] = {
    Shift.BROKE: "{} broke",
    Shift.VANISHED: "{} vanished",
    Shift.SLOWER: "{} got slower",
    Shift.FASTER: "{} got faster",
    Shift.FIXED: "it fixes {}",
    Shift.NEW: "it adds {}",
    Shift.NEW_WEIGHTS: "{} got new weights, so that the answers were not compared",
    Kind.ANSWERS_CHANGED: "the answers of {} changed",
    Kind.ACCURACY_FELL: "the accuracy of {} fell",
    Kind.FALLBACK: "{} fell back to a later route",
    Kind.NOT_JUDGED: "{} could not be compared",
}


def first_sentence(result: Result, gate: Gate) -> str:
    """Returns one sentence that says whether the result blocks the merge, and what changed."""
    blocks, cases = gate.of_result(result) is not Exit.OK, {case.id: case for case in wording.every_case(result)}
    by_phrase: dict[str, dict[str, None]] = {}
    for change in result.changes or ():
        if (gate.of_change(change) is not Exit.OK) if blocks else (change.change in _PHRASES):
            phrase = _PHRASES.get(change.change, f"{{}} gained {change.change}")
            name = _name(cases[change.id], is_about_speed=change.change in (Shift.SLOWER, Shift.FASTER))
            by_phrase.setdefault(phrase, {})[name] = None
    for case in (case for side in result.releases for case in side.cases):
        if blocks and gate.of_row(case, result) is not Exit.OK:
            phrase = "{} could not be compared" if gate.of_row(case, result) is Exit.USAGE else "{} failed"
            by_phrase.setdefault(phrase, {})[_name(case)] = None
    for case in (case for case in result.cases if not blocks and Gate().of_verdict(case) is Exit.BROKEN):
        by_phrase.setdefault(f"a run fails on {{}}, which is {wording.verdict(case)}", {})[_name(case)] = None
    summary = "; ".join(phrase.replace("{}", listed(list(names), 3)) for phrase, names in by_phrase.items())
    return (
        f"This {'blocks' if blocks else 'does not block'} the merge: {summary or 'no verdict and no answer changed'}."
    )


def asides(result: Result, gate: Gate) -> list[str]:
    """Returns the advice that is shown with a result that blocks the merge."""
    if gate.of_result(result) is Exit.OK or result.accepted:
        return []
    untimed = "" if any(case.latency for case in result.cases) else " Nothing was timed."
    return [
        f"If the change is intended, run it with --accept. Each error below is against that side's own eager.{untimed}"
    ]


def has_changed(case: CaseResult, result: Result, gate: Gate) -> bool:
    return any(change.id == case.id for change in result.changes or ()) or gate.of_row(case, result) is not Exit.OK


def _name(case: CaseResult, *, is_about_speed: bool = False) -> str:
    return case.model if case.format == EAGER and not is_about_speed else f"{wording.target(case)} of {case.model}"
