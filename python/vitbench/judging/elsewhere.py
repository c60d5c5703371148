"""What a file would do where its runtime computes in another precision than it was checked in."""

from dataclasses import replace

from vitbench.judging import failures
from vitbench.judging.failures import Correctness
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.inside import Overflow
from vitbench.records.words import Verdict, cosine_text


def reconsidered(found: Correctness, evidence: Evidence) -> Correctness:
    """A GPU meets an overflow for real, and may avoid one by fusing. So there it only explains a wrong answer."""
    seen, on_cpu = evidence.elsewhere, evidence.case.reference.device == "cpu"
    if isinstance(seen, Failure) and found.verdict is Verdict.OK and on_cpu:
        reason = f"It could not be tried as it would run in another precision: {seen}"
        excuse = failures.not_judged(Failure(Cause.MACHINE, reason, remedy=seen.remedy or "Check it on a GPU."))
        return replace(found, verdict=None, findings=[excuse, *found.findings])
    if seen is None or isinstance(seen, Failure):
        return found
    if seen.overflow is not None and (on_cpu or found.verdict is Verdict.BROKEN):
        message = f"On {evidence.answers.probes[seen.overflow.probe].label}, {overflow_in_words(seen.overflow)}"
        hidden = "" if found.verdict is Verdict.BROKEN else " This CPU hides that, and a GPU will not."
        finding = Finding(Kind.OVERFLOW, message + hidden, "Keep that layer in float32, or use bfloat16.")
        others = [each for each in found.findings if each.kind != Kind.LOSSY]
        return replace(found, verdict=Verdict.BROKEN, findings=[finding, *others])
    if (default := seen.by_default) is not None and default.error > evidence.case.precision.floor:
        message = (
            f"It was checked with {default.settings}. With its runtime's defaults, this machine computes more "
            f"coarsely: an error of {default.error:.2g}, and a cosine of {cosine_text(default.cosine)}."
        )
        remedy = "Set the same wherever it is served. The load.py that `vitbench ship` writes does."
        return replace(found, findings=[*found.findings, Finding(Kind.LOSSY_BY_DEFAULT, message, remedy)])
    return found


def overflow_in_words(overflow: Overflow) -> str:
    place = f"{overflow.module}, at the node {overflow.node}" if overflow.module else f"the node {overflow.node}"
    return f"float16 overflows in {place}: a value reaches {overflow.peak:,.0f}, and the largest is 65,504."
