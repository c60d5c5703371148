"""Whether a case is right, from all the evidence on it."""

import dataclasses

from vitbench.judging import budget, failures, hazards, likeness, parity, serving
from vitbench.judging.failures import Correctness
from vitbench.judging.lossy_rule import LossyRule, RepeatRule
from vitbench.judging.parity import Rule
from vitbench.judging.side_effects import side_effects
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.words import Verdict


def correctness_of(evidence: Evidence, eager: Evidence) -> Correctness:
    found = _before_any_launch(evidence)
    if found.verdict is Verdict.OK:
        launched = likeness.reconsidered(_on_launches(evidence, eager), evidence)
        found = Correctness(launched.verdict, [*launched.findings, *found.findings], launched.parity)
    if evidence.under_load is not None:
        found = serving.reconsidered(found, evidence, eager, fault_under_load(evidence))
    altered = any(finding.kind == Kind.ALTERED for finding in evidence.findings)
    verdict = None if altered and found.verdict is Verdict.OK else found.verdict
    return Correctness(verdict, [*evidence.findings, *found.findings], found.parity)


def _before_any_launch(evidence: Evidence) -> Correctness:
    if evidence.obstacle is not None:
        return Correctness(None, [failures.not_judged(evidence.obstacle)])
    if evidence.export is None:
        return failures.reference_outcome(evidence.reference)
    return failures.export_outcome(evidence.export, evidence.case.target.format)


def wrong_checks(evidence: Evidence) -> list[Check]:
    rule = rule_of(evidence)
    return [check for check in evidence.checks if rule and (rule.fault(check) or rule.unequal([check]))]


def fault_under_load(evidence: Evidence) -> serving.Fault:
    """What is wrong with one answer among a great many, of which the worst lies further off than one call does."""
    parity_rule = rule_of(evidence)
    assert parity_rule is not None
    rule = budget.rule_for_calls(evidence, parity_rule)
    if isinstance(rule, LossyRule):
        rule = RepeatRule.tightening(rule, evidence.checks)
    return lambda check: rule.fault(dataclasses.replace(check, differing_calls=1)) or rule.unequal([check])


def rule_of(evidence: Evidence, slack: float = 0) -> Rule | None:
    """None until a launch has got as far as its first call."""
    facts = evidence.reference.facts
    launch = next((each for each in evidence.launches if facts and len(each.eager) == len(facts.probes)), None)
    if facts is None or launch is None:
        return None
    return Rule.of(facts, evidence.case.reference.precision, launch.eager, slack, launch.swapped)


def capture_failure(evidence: Evidence, launch: Observation) -> Failure | None:
    """Why a case must go without a graph. An artifact whose replay is wrong is broken, and eager just has none."""
    is_eager = evidence.case.is_eager
    if launch.failure is not None:
        return launch.failure if launch.stage is Stage.CAPTURE or (is_eager and launch.stage is Stage.REPLAY) else None
    rule = rule_of(dataclasses.replace(evidence, launches=(launch,))) if is_eager else None
    if rule is None or rule.wrong_output([check for check in launch.checks if check.stage is not Stage.REPLAY]):
        return None
    wrong = rule.wrong_output(launch.checks)
    return None if wrong is None else Failure(Cause.RAISED, wrong.message)


def _straying(eager: Evidence) -> float | None:
    """How far eager's own launches lie from its stored answers, where that is too far."""
    rule, checks = rule_of(eager), eager.checks
    if rule is None or rule.wrong_output(checks) is None:
        return None
    summary = rule.summary(checks)
    return summary.error or 0.0 if summary else 0.0


def _on_launches(evidence: Evidence, eager: Evidence) -> Correctness:
    straying = None if evidence is eager else _straying(eager)
    is_eager = evidence.case.is_eager
    checks = evidence.checks
    failed = [(launch, launch.failure) for launch in evidence.launches if launch.failure is not None]
    if absent := next((failure for _, failure in failed if failure.cause is Cause.UNAVAILABLE), None):
        return failures.unavailable(absent)
    excuses = [failure for _, failure in failed if failure.cause.blameless]
    excuses += [check.failure for check in checks if check.failure and check.failure.cause.blameless]
    checks = [check for check in checks if not (check.failure and check.failure.cause.blameless)]
    faults = [
        failures.launch_finding(launch, failure, is_eager, evidence.artifact is not None)
        for launch, failure in failed
        if not failure.cause.blameless
    ][:1]
    if (python_load := evidence.python_load) is not None:
        if python_load.cause.blameless:
            excuses.append(python_load)
        else:
            faults.append(failures.python_load_finding(python_load, evidence.file_format))

    if (cut_short := evidence.hazards_cut_short) is not None and not cut_short.cause.blameless:
        faults.append(failures.launch_finding(Observation(Stage.LOAD), cut_short, is_eager))

    rule = rule_of(evidence, straying or 0)
    summary = rule.summary(checks) if rule else None
    for_calls = rule and budget.rule_for_calls(evidence, rule)
    if for_calls is not None and (wrong := for_calls.wrong_output(checks)) is not None:
        faults.insert(0, parity.unrepeatable(summary.error if summary else None) if is_eager else wrong)
    if rule is not None and not is_eager:
        effects = side_effects(checks, () if eager is evidence else eager.checks, rule.facts)
        if eager is evidence or any(launch.failure is None for launch in eager.launches):
            faults = [*effects, *faults]
        elif effects:
            reason = f"{effects[0].message.partition(',')[0]}, and eager did not run to show whether it does the same."
            excuses.append(Failure(Cause.MACHINE, reason, remedy="See eager's finding."))
    if faults:
        return Correctness(Verdict.UNVERIFIABLE if is_eager else Verdict.BROKEN, faults, summary)
    if excuses or rule is None:
        return Correctness(None, [failures.not_judged(excuse) for excuse in excuses[:1]], summary)
    held = budget.judged(evidence, rule, checks, summary)
    if held.verdict is Verdict.BROKEN:
        return held
    if doubts := rule.doubts() if straying is None else [parity.unrepeatable(straying)]:
        return Correctness(Verdict.UNVERIFIABLE, doubts, held.parity)
    if held.verdict is not Verdict.OK:
        return held
    for_hazards = for_calls.for_hazards() if isinstance(for_calls, LossyRule) else rule
    found = hazards.findings(
        for_hazards, evidence.hazards, evidence.hazards_cut_short, evidence.case, evidence.file_format
    )
    return Correctness(Verdict.OK, [*held.findings, *rule.caveats(), *found], held.parity)
