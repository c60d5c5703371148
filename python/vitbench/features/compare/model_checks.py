"""What every comparison checks of the model itself: that it answers as before, and is as accurate."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from vitbench.core.results.nights import CaseSummary
from vitbench.features.compare import accuracy, answers
from vitbench.features.compare.outcomes import Compared, not_compared
from vitbench.records.checklist import CheckItem, CheckOutcome, Topic
from vitbench.records.finding import Kind
from vitbench.records.result import CaseResult, Change, Result
from vitbench.records.words import Verdict

TOPICS = (Topic.SAME_ANSWERS, Topic.SAME_ACCURACY)
Outcomes = Mapping[Topic, Compared]


def check_pair(old: CaseSummary | None, new: CaseSummary | None) -> Outcomes:
    """Compares a case's answers and accuracy. A new, vanished or newly broken case is reported elsewhere."""
    if old is None or new is None:
        return {}
    if new.verdict is Verdict.UNVERIFIABLE and old.verdict and not old.is_right and not new.is_expected:
        why = f"it is unverifiable, and was {old.verdict}"
        return {Topic.SAME_ANSWERS: not_compared("It is", why, "Mend that first.")}
    if not new.is_the_model:
        if new.sketch and new.is_right and old.is_right and old.is_of_an_earlier_release:
            return {Topic.SAME_ANSWERS: answers.compared(None, new.sketch)}
        has_own_answers = old.sketch and new.sketch and old.is_right and new.is_right
        return {Topic.SAME_ANSWERS: answers.compared(old.sketch, new.sketch)} if has_own_answers else {}
    if not new.is_right or old.verdict is None:
        return {}
    if not old.is_right:
        why = f"the model did not work on the older side: {old.reason.rstrip('.')}"
        return {Topic.SAME_ANSWERS: not_compared("Its answers are", why, "Supply what it lacked there.")}
    outcomes = {Topic.SAME_ANSWERS: answers.compared(old.sketch, new.sketch)}
    if old.accuracy or new.accuracy:
        outcomes[Topic.SAME_ACCURACY] = accuracy.compared(old.accuracy, new.accuracy)
    return outcomes


def worst(pairs: Iterable[Outcomes]) -> Outcomes:
    """Returns each topic's worst outcome. "Not checked" outranks a failure, which is listed as a change anyway."""
    order = (CheckOutcome.PASSED, CheckOutcome.DOES_NOT_APPLY, CheckOutcome.FAILED, CheckOutcome.NOT_CHECKED)
    items = (item for outcomes in pairs for item in outcomes.items())
    return dict(sorted(items, key=lambda item: order.index(item[1].outcome)))


def changes_in(id: str, outcomes: Outcomes, since: str | None) -> list[Change]:
    return [Change(id, item.change, item.message, since=since) for item in outcomes.values() if item.change]


def marked(result: Result, by_id: Mapping[str, Outcomes], to_accept: str = "") -> Result:
    """Adds the outcomes to each case's checklist, with a finding for each one that was not checked."""

    def mark(case: CaseResult) -> CaseResult:
        outcomes = by_id.get(case.id, {})
        items = (
            CheckItem(topic, "", item.outcome, "new weights" if item.outcome is CheckOutcome.DOES_NOT_APPLY else "")
            for topic, item in outcomes.items()
        )
        gaps = (
            replace(gap, remedy=f"{gap.remedy} {to_accept}".strip()) for item in outcomes.values() if (gap := item.gap)
        )
        return replace(case, checks=(*case.checks, *items), findings=(*case.findings, *gaps))

    return replace(result, cases=tuple(map(mark, result.cases)))


def unmarked(case: CaseResult) -> CaseResult:
    """Removes the checks and the "incomplete" findings that an earlier comparison, such as `--baseline`, added."""
    findings = tuple(finding for finding in case.findings if finding.kind != Kind.INCOMPLETE)
    checks = tuple(item for item in case.checks if item.topic not in TOPICS)
    return replace(case, findings=findings, checks=checks)
