"""Judges what a file would do where its runtime computes in another precision than it was checked in."""

from vitbench.core.findings import failures
from vitbench.core.findings.decision import PASSED, Decision
from vitbench.records.case import Budget
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.limits import DEFAULT_MIN_COSINE
from vitbench.records.other_precision import ByDefault, Overflow
from vitbench.records.result import Parity
from vitbench.records.words import Verdict, cosine_text


def decision(evidence: Evidence, loss: Parity | None, *, answers_wrongly: bool) -> Decision | None:
    """Judges the file's trial in another precision, for overflow or loss. Returns None if there was no trial.

    `loss` holds a lossy file's figures as it was checked. `answers_wrongly` says that it is wrong on this machine too.
    """
    if (outcome := evidence.elsewhere) is None:
        return None
    if isinstance(outcome, Failure):
        reason = f"It could not be tried as it would run in another precision: {outcome}"
        failure = Failure(Cause.MACHINE, reason, remedy=outcome.remedy or "Check it on a GPU.")
        return Decision(None, [] if answers_wrongly else [failures.not_judged(failure)])
    if outcome.overflow is not None:
        message = f"On {evidence.answers.probes[outcome.overflow.probe].label}, {overflow_in_words(outcome.overflow)}"
        hidden = "" if answers_wrongly else " This CPU hides that, and a GPU will not."
        finding = Finding(Kind.OVERFLOW, message + hidden, "Keep that layer in float32, or use bfloat16.")
        return Decision(Verdict.BROKEN, [finding])
    if (default := outcome.by_default) is not None and default.error > evidence.case.precision.floor:
        message = (
            f"It was checked with {default.settings}. With its runtime's defaults, this machine computes more "
            f"coarsely: an error of {default.error:.2g}, and a cosine of {cosine_text(default.cosine)}."
        )
        remedy = "Set the same wherever it is served. The load.py that `vitbench ship` writes does."
        floating_outputs = sum(output.floating for output in evidence.answers.outputs)
        if (
            evidence.is_served_as_checked
            or (missed := _missed_limit(default, evidence.case.budget, loss, floating_outputs)) is None
        ):
            return Decision(Verdict.OK, [Finding(Kind.LOSSY_BY_DEFAULT, message, remedy)])
        message += f" That may miss {missed}, and nobody has said which settings will serve it."
        return Decision(Verdict.OK, [not_checked(Kind.LOSSY_BY_DEFAULT, "", message, remedy)])
    return PASSED


def _missed_limit(
    default: ByDefault, budget: Budget | None, loss: Parity | None, floating_outputs: int = 1
) -> str | None:
    """Names the limit that the file would miss under its runtime's defaults, whose loss adds to the file's own."""
    budget, loss = budget or Budget(), loss or Parity()
    if budget.max_accuracy_drop is not None:
        return "its accuracy budget, which was measured with the other settings"
    if budget.min_top1 is not None and budget.min_cosine is None and floating_outputs > 1:
        return "the exact standard of the outputs that have no top class"
    least_cosine = budget.min_cosine or (None if budget.min_top1 else DEFAULT_MIN_COSINE)
    file_cosine = loss.cosine if budget.min_cosine and loss.cosine is not None else 1.0
    if least_cosine is not None and default.cosine + file_cosine - 1 < least_cosine:
        return f"a cosine of {least_cosine}"
    file_share = 1.0 if loss.top1_agreement is None else loss.top1_agreement
    if budget.min_top1 is not None and default.top1_agreement + file_share - 1 < budget.min_top1 - 1e-9:
        return f"a top-1 share of {budget.min_top1}"
    return None


def overflow_in_words(overflow: Overflow) -> str:
    place = f"{overflow.module}, at the node {overflow.node}" if overflow.module else f"the node {overflow.node}"
    return f"float16 overflows in {place}: a value reaches {overflow.peak:,.0f}, and the largest is 65,504."
