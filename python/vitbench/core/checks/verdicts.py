"""A case's verdict, which is the worst outcome in its list of checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.core.checks.checklist import is_a_gap, notes_of
from vitbench.core.checks.deciding import WRONG_ANSWERS, Decider
from vitbench.core.findings.decision import Decision
from vitbench.core.parity import assessments as parity
from vitbench.core.parity.standard import Exact, standard_of
from vitbench.records import waivers
from vitbench.records.answers import Varies
from vitbench.records.checklist import CheckItem, Checklist, CheckOutcome, Topic
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.result import Parity
from vitbench.records.words import RIGHT_VERDICTS, Verdict

_WORST_FIRST = (Verdict.BROKEN, Verdict.UNAVAILABLE, Verdict.UNVERIFIABLE, None, Verdict.SLOW, Verdict.OK)
_LATER_STEPS = (Topic.OTHER_PRECISION, Topic.ACCURACY, Topic.UNDER_LOAD, Topic.SPEED, Topic.STARTUP)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict | None
    findings: Sequence[Finding]
    parity: Parity | None
    checks: Checklist
    covers: tuple[str, ...]
    """The inputs that a passing verdict covers, in words."""

    @property
    def answers_wrongly(self) -> bool:
        return self.verdict is Verdict.BROKEN and any(finding.kind in WRONG_ANSWERS for finding in self.findings)


def judge(evidence: Evidence, eager: Evidence | None, speeds: Mapping[CheckItem, Decision] | None = None) -> Judgement:
    """Decides whether a case is correct. `eager` is None where it is checked against saved pairs.

    An item on which there is no evidence stays "not checked", and a case with such an item never passes.
    """
    decider = Decider(evidence, eager, speeds)
    decisions = {item: decider.decide(item) for item in evidence.checklist or (CheckItem(Topic.FILE),)}
    decisions = {
        item: decision and decision.with_waivers_applied(evidence.allowed) for item, decision in decisions.items()
    }
    decided = [decision for decision in decisions.values() if decision is not None]
    verdict = min((decision.verdict for decision in decided), key=_WORST_FIRST.index, default=None)
    findings = [
        finding for decision in sorted(decided, key=lambda decision: decision.passes) for finding in decision.findings
    ]
    untried = [item for item, decision in decisions.items() if decision is None]
    if verdict in RIGHT_VERDICTS and (untried or not evidence.checklist):
        verdict, findings = None, [_never_tried(untried), *findings]
    passes = verdict in RIGHT_VERDICTS
    findings += decider.hazard_findings if decider.answers_are_right else []
    findings += [finding for finding in notes_of(evidence) if not decider.was_launched or not is_a_gap(finding)]
    is_within_budget = passes or (verdict is None and decider.answers_are_right)
    checks = tuple(
        item
        if decision is None
        else replace(item, outcome=decision.outcome, reason=decision.does_not_apply, is_settled=decision.is_settled)
        for item, decision in decisions.items()
    )
    return Judgement(
        verdict,
        # "It is within its budget" would mislead beside a fault.
        [finding for finding in dict.fromkeys(findings) if is_within_budget or finding.kind != Kind.LOSSY],
        next((decision.parity for decision in decided if decision.parity), decider.figures),
        checks,
        _covers(evidence, checks) if passes else (),
    )


def judge_so_far(
    evidence: Evidence, eager: Evidence | None, speeds: Mapping[CheckItem, Decision] | None = None
) -> Judgement:
    """Judges a case without the later steps that have not run yet, and with every waiver applied.

    The result only picks the next step, and is never reported. This way a user learns of every gap in one run.
    """
    decider = Decider(evidence, eager, speeds)
    items = tuple(item for item in evidence.checklist if item.topic not in _LATER_STEPS or decider.decide(item))
    return judge(replace(evidence, checklist=items, allowed=waivers.ALL), eager, speeds)


def _never_tried(items: Sequence[CheckItem]) -> Finding:
    names = [f"{item.topic} {item.subject}".strip() for item in items] or ["anything"]
    return Finding(Kind.NOT_JUDGED, f"It was not checked for {', '.join(names)}.", "Run again.")


def _covers(evidence: Evidence, checks: Checklist) -> tuple[str, ...]:
    """Returns the shape ranges and the arguments that a passing case was checked on, in words."""
    arguments = {probe.label for probe in evidence.answers.probes if probe.varies is Varies.ARGUMENT}
    passed = {item.subject for item in checks if item.topic == Topic.ARGUMENT and item.outcome is CheckOutcome.PASSED}
    return tuple(words for words in evidence.answers.covers if words in passed or words not in arguments)


def wrong_checks(evidence: Evidence) -> list[Check]:
    return [check for check, _ in parity.faults_in(standard_of(evidence), evidence.checks)]


def capture_failure(evidence: Evidence, launch: Observation) -> Failure | None:
    """Returns why a case cannot use a CUDA graph. A wrong replay counts only for eager: it makes an artifact broken."""
    is_eager = evidence.case.is_eager
    if launch.failure is not None:
        return launch.failure if launch.stage is Stage.CAPTURE or (is_eager and launch.stage is Stage.REPLAY) else None
    faults = parity.faults_in(Exact(evidence.answers), launch.checks) if is_eager else []
    if not faults or any(check.stage is not Stage.REPLAY for check, _ in faults):
        return None
    return Failure(Cause.RAISED, parity.wrong_output(evidence.answers, faults, launch.checks).message)
