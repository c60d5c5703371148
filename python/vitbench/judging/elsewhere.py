"""What a file would do where its runtime computes in another precision than it was checked in."""

from vitbench.judging import failures
from vitbench.judging.decision import PASSED, Decision
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.inside import Overflow
from vitbench.records.words import Verdict, cosine_text


def decision(evidence: Evidence, *, answers_wrongly: bool) -> Decision | None:
    """None where it was not tried. `answers_wrongly` says that the file is wrong on this machine too."""
    if (seen := evidence.elsewhere) is None:
        return None
    if isinstance(seen, Failure):
        reason = f"It could not be tried as it would run in another precision: {seen}"
        failure = Failure(Cause.MACHINE, reason, remedy=seen.remedy or "Check it on a GPU.")
        return Decision(None, [] if answers_wrongly else [failures.not_judged(failure)])
    if seen.overflow is not None:
        message = f"On {evidence.answers.probes[seen.overflow.probe].label}, {overflow_in_words(seen.overflow)}"
        hidden = "" if answers_wrongly else " This CPU hides that, and a GPU will not."
        finding = Finding(Kind.OVERFLOW, message + hidden, "Keep that layer in float32, or use bfloat16.")
        return Decision(Verdict.BROKEN, [finding])
    if (default := seen.by_default) is not None and default.error > evidence.case.precision.floor:
        message = (
            f"It was checked with {default.settings}. With its runtime's defaults, this machine computes more "
            f"coarsely: an error of {default.error:.2g}, and a cosine of {cosine_text(default.cosine)}."
        )
        remedy = "Set the same wherever it is served. The load.py that `vitbench ship` writes does."
        return Decision(Verdict.OK, [Finding(Kind.LOSSY_BY_DEFAULT, message, remedy)])
    return PASSED


def overflow_in_words(overflow: Overflow) -> str:
    place = f"{overflow.module}, at the node {overflow.node}" if overflow.module else f"the node {overflow.node}"
    return f"float16 overflows in {place}: a value reaches {overflow.peak:,.0f}, and the largest is 65,504."
