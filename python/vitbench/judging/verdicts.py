"""Whether a case is right, from all the evidence on it."""

from collections.abc import Sequence
from dataclasses import replace

from vitbench.judging import accuracy, budget, doubts, elsewhere, failures, hazards, likeness, parity, serving
from vitbench.judging.failures import Correctness
from vitbench.judging.side_effects import side_effects
from vitbench.judging.standard import Exact, Standard, WithinBudget, standard_of
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.limits import RMS_LIMIT
from vitbench.records.result import Parity
from vitbench.records.serving import UnderLoad
from vitbench.records.words import Verdict


def correctness_of(evidence: Evidence, eager: Evidence | None) -> Correctness:
    """Saved pairs have no eager."""
    found = _before_any_launch(evidence)
    if found.verdict is Verdict.OK:
        launched = likeness.reconsidered(_on_launches(evidence, eager), evidence)
        found = Correctness(launched.verdict, [*launched.findings, *found.findings], launched.parity)
    found = accuracy.reconsidered(elsewhere.reconsidered(found, evidence), evidence, eager)
    if evidence.under_load is not None:
        found = serving.reconsidered(found, evidence, eager, fault_under_load(evidence))
    if evidence.tail is not None:
        alone = replace(evidence, under_load=UnderLoad(evidence.tail, evidence.tail))
        found = serving.reconsidered(found, alone, None, fault_under_load(evidence))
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
    return [check for check, _ in parity.faults_in(standard_of(evidence), evidence.checks)]


def fault_under_load(evidence: Evidence) -> serving.Fault:
    """As in a launch, each image counts at its worst over all the calls so far."""
    standard, calls, known = standard_of(evidence), evidence.checks, dict[object, str | None]()

    def fault(check: Check) -> str | None:
        if (found := standard.assess(check)).is_wrong:
            return found.why
        if not isinstance(standard, WithinBudget):
            return None
        kept = (
            check.probe,
            *(image.agreement for each in check.outputs if each.distance for image in each.distance.images),
        )
        if kept not in known:
            calls.append(check)
            before = next(filter(None, known.values()), None)
            is_short = any(share is not None and share < 1 for share in kept[1:])
            known[kept] = (before or next(budget.short_shares(standard, calls), None)) if is_short else None
        return known[kept]

    return fault


def capture_failure(evidence: Evidence, launch: Observation) -> Failure | None:
    """Why a case must go without a graph. An artifact whose replay is wrong is broken, and eager just has none."""
    is_eager = evidence.case.is_eager
    if launch.failure is not None:
        return launch.failure if launch.stage is Stage.CAPTURE or (is_eager and launch.stage is Stage.REPLAY) else None
    faults = parity.faults_in(Exact(evidence.answers), launch.checks) if is_eager else []
    if not faults or any(check.stage is not Stage.REPLAY for check, _ in faults):
        return None
    return Failure(Cause.RAISED, parity.wrong_output(evidence.answers, faults, launch.checks).message)


def _on_launches(evidence: Evidence, eager: Evidence | None) -> Correctness:
    failed = [launch.failure for launch in evidence.launches if launch.failure is not None]
    if absent := next((failure for failure in failed if failure.cause is Cause.UNAVAILABLE), None):
        return failures.unavailable(absent)
    standard, facts, is_eager = standard_of(evidence), evidence.facts, evidence.case.is_eager
    checks = [check for check in evidence.checks if not (check.failure and check.failure.cause.blameless)]
    figures, straying = parity.summary(standard.answers, checks), _straying(evidence, eager)
    wrong = _beyond_straying(parity.faults_in(standard, checks), straying)
    effects, excuses = _side_effects(evidence, eager, checks)
    faults = [*effects, *_of_wrong_answers(standard, wrong, checks), *_failures(evidence)]
    if faults:
        return Correctness(Verdict.UNVERIFIABLE if is_eager else Verdict.BROKEN, faults, figures)
    if facts is None or (excuse := next(iter([*_excuses(evidence), *excuses, *_unassessed(evidence, checks)]), None)):
        return Correctness(None, [failures.not_judged(excuse)] if facts and excuse else [], figures)

    held = Correctness(Verdict.OK, (), figures)
    if isinstance(standard, WithinBudget):
        held = budget.judged(standard, checks, wrong, figures or Parity())
    if held.verdict is Verdict.BROKEN:
        return held
    if (
        blind := doubts.doubts(standard.answers, evidence.case.reference.precision)
        if straying is None
        else [doubts.unrepeatable(straying)]
    ):
        return Correctness(Verdict.UNVERIFIABLE, blind, held.parity)
    if held.verdict is not Verdict.OK:
        return held
    notes = [*parity.ties_needed(standard.answers, [] if is_eager else checks), *doubts.caveats(facts)]
    outside = hazards.findings(standard, evidence.hazards, evidence.hazards_cut_short)
    return Correctness(Verdict.OK, [*held.findings, *notes, *outside], held.parity)


def _straying(evidence: Evidence, eager: Evidence | None) -> float | None:
    """How far one copy of eager lies from another, where that is more than rounding."""
    facts = evidence.facts
    errors = [facts.copy_error] if facts and facts.copy_error > evidence.case.reference.precision.floor else []
    if eager is not None:
        errors += [
            _error_of(check) for check, _ in parity.faults_in(Exact(eager.answers), eager.checks) if check.outputs
        ]
    return max(errors, default=None)


def _error_of(check: Check) -> float:
    return max((output.distance.error if output.distance else 1.0 for output in check.outputs), default=1.0)


def _beyond_straying(faults: Sequence[parity.Fault], straying: float | None) -> Sequence[parity.Fault]:
    """Where eager itself strays, no file can be `ok`, and only one that strays much further is to blame."""
    if straying is None:
        return faults
    return [(check, found) for check, found in faults if check.failure or _error_of(check) > RMS_LIMIT * straying]


def _of_wrong_answers(standard: Standard, faults: Sequence[parity.Fault], checks: Sequence[Check]) -> list[Finding]:
    """An answer that is only beyond its budget is told of with the budget's figures."""
    if all(found.kind is Kind.OVER_BUDGET for _, found in faults):
        return []
    return [parity.wrong_output(standard.answers, faults, checks)]


def _side_effects(
    evidence: Evidence, eager: Evidence | None, checks: Sequence[Check]
) -> tuple[list[Finding], list[Failure]]:
    """Those that eager does not have, or why that cannot be told."""
    effects = side_effects(checks, eager.checks if eager else (), evidence.answers)
    if not effects or eager is None or any(launch.failure is None for launch in eager.launches):
        return effects, []
    reason = "It writes to its input or reuses memory, and eager did not run to show whether it does the same."
    return [], [Failure(Cause.MACHINE, reason, remedy="See eager's finding.")]


def _failures(evidence: Evidence) -> list[Finding]:
    """Those that the case is to blame for."""
    is_eager, python_load, cut_short = evidence.case.is_eager, evidence.python_load, evidence.hazards_cut_short
    found = [
        failures.launch_finding(launch, launch.failure, is_eager, evidence.artifact is not None)
        for launch in evidence.launches
        if launch.failure is not None and not launch.failure.cause.blameless
    ][:1]
    if python_load is not None and not python_load.cause.blameless:
        found.append(failures.python_load_finding(python_load, evidence.file_format))
    if cut_short is not None and not cut_short.cause.blameless:
        found.append(failures.launch_finding(Observation(Stage.LOAD), cut_short, is_eager))
    return found


def _excuses(evidence: Evidence) -> list[Failure]:
    every = [
        *(each.failure for each in evidence.launches),
        *(each.failure for each in evidence.checks),
        evidence.python_load,
    ]
    return [failure for failure in every if failure is not None and failure.cause.blameless]


def _unassessed(evidence: Evidence, checks: Sequence[Check]) -> list[Failure]:
    """A verdict is `ok` only if every probe of the promise has an assessment."""
    answered = {check.probe for check in checks}
    missing = [probe.label for index, probe in enumerate(evidence.answers.probes) if index not in answered]
    if evidence.answers.probes and not missing:
        return []
    return [Failure(Cause.MACHINE, f"It was not called on {next(iter(missing), 'any probe')}.", remedy="Run again.")]
