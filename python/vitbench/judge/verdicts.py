"""Whether a case is right, from all the evidence on it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from vitbench.judge import failures, hazards, parity
from vitbench.judge.parity import Rule
from vitbench.judge.side_effects import side_effects
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import LaunchRecord, Stage
from vitbench.records.result import Parity
from vitbench.records.words import Verdict


@dataclass(frozen=True)
class Ruling:
    """The verdict before speed is looked at."""

    verdict: Verdict | None
    findings: Sequence[Finding] = ()
    parity: Parity | None = None


def rule_on(evidence: Evidence, eager: Evidence) -> Ruling:
    """Whether the case is right."""
    ruling = _before_any_launch(evidence)
    if ruling.verdict is Verdict.OK:
        launched = _on_launches(evidence, eager)
        ruling = Ruling(launched.verdict, [*launched.findings, *ruling.findings], launched.parity)
    altered = any(finding.kind == Kind.ALTERED for finding in evidence.findings)
    verdict = None if altered and ruling.verdict is Verdict.OK else ruling.verdict
    return Ruling(verdict, [*evidence.findings, *ruling.findings], ruling.parity)


def _before_any_launch(evidence: Evidence) -> Ruling:
    if evidence.obstacle is not None:
        return Ruling(None, [failures.not_judged(evidence.obstacle)])
    if evidence.export is None:
        return Ruling(*failures.reference_outcome(evidence.reference))
    return Ruling(*failures.export_outcome(evidence.export))


def rule_of(evidence: Evidence, slack: float = 0) -> Rule | None:
    """None until a launch has got as far as its first call."""
    survey = evidence.reference.survey
    launch = next((each for each in evidence.launches if survey and len(each.eager) == len(survey.probes)), None)
    if survey is None or launch is None:
        return None
    return Rule.of(survey, evidence.case.reference.precision, launch.eager, slack, launch.swapped)


def capture_failure(evidence: Evidence, launch: LaunchRecord) -> Failure | None:
    """Why a case must go without a graph. An artifact whose replay is wrong is broken, and eager just has none."""
    is_eager = evidence.case.is_eager
    if launch.failure is not None:
        return launch.failure if launch.stage is Stage.CAPTURE or (is_eager and launch.stage is Stage.REPLAY) else None
    rule = rule_of(dataclasses.replace(evidence, launches=[launch])) if is_eager else None
    if rule is None or rule.wrong_output([check for check in launch.checks if check.stage is not Stage.REPLAY]):
        return None
    wrong = rule.wrong_output(launch.checks)
    return None if wrong is None else Failure(Cause.RAISED, wrong.message)


def _straying(eager: Evidence) -> float | None:
    """How far eager's own launches lie from its stored answers, where that is too far."""
    rule, checks = rule_of(eager), [check for launch in eager.launches for check in launch.checks]
    if rule is None or rule.wrong_output(checks) is None:
        return None
    summary = rule.summary(checks)
    return summary.error or 0.0 if summary else 0.0


def _on_launches(evidence: Evidence, eager: Evidence) -> Ruling:
    straying = None if evidence is eager else _straying(eager)
    is_eager = evidence.case.is_eager
    checks = [check for launch in evidence.launches for check in launch.checks]
    failed = [(launch, launch.failure) for launch in evidence.launches if launch.failure is not None]
    excuses = [failure for _, failure in failed if failure.cause.blameless]
    excuses += [check.failure for check in checks if check.failure and check.failure.cause.blameless]
    checks = [check for check in checks if not (check.failure and check.failure.cause.blameless)]
    faults = [
        failures.launch_finding(launch, failure, is_eager) for launch, failure in failed if not failure.cause.blameless
    ][:1]
    if (python_load := evidence.python_load) is not None:
        if python_load.cause.blameless:
            excuses.append(python_load)
        else:
            faults.append(failures.python_load_finding(python_load))

    if (cut_short := evidence.hazards_cut_short) is not None and not cut_short.cause.blameless:
        faults.append(failures.launch_finding(LaunchRecord(Stage.LOAD), cut_short, is_eager))

    rule = rule_of(evidence, straying or 0)
    summary = rule.summary(checks) if rule else None
    if rule is not None and (wrong := rule.wrong_output(checks)) is not None:
        faults.insert(0, parity.unrepeatable(summary.error if summary else None) if is_eager else wrong)
    if rule is not None and not is_eager:
        effects = side_effects(checks, [check for each in eager.launches for check in each.checks], rule.survey)
        if any(launch.failure is None for launch in eager.launches):
            faults = [*effects, *faults]
        elif effects:
            reason = f"{effects[0].message.partition(',')[0]}, and eager did not run to show whether it does the same."
            excuses.append(Failure(Cause.MACHINE, reason, remedy="See eager's finding."))
    if faults:
        return Ruling(Verdict.UNVERIFIABLE if is_eager else Verdict.BROKEN, faults, summary)
    if excuses or rule is None:
        return Ruling(None, [failures.not_judged(excuse) for excuse in excuses[:1]], summary)
    if doubts := rule.doubts() if straying is None else [parity.unrepeatable(straying)]:
        return Ruling(Verdict.UNVERIFIABLE, doubts, summary)
    found = hazards.findings(rule, evidence.hazards, evidence.hazards_cut_short, evidence.case)
    return Ruling(Verdict.OK, [*rule.caveats(), *found], summary)
