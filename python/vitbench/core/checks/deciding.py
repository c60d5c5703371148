"""Decides each item in a case's list of checks, from the evidence on that case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vitbench.core.accuracy import judging as accuracy
from vitbench.core.checks import checklist
from vitbench.core.findings import failures
from vitbench.core.findings.decision import PASSED, Decision
from vitbench.core.load import judging as serving
from vitbench.core.parity import assessments, blind_spots, budget, hazards, mismatch_causes, other_precision
from vitbench.core.parity.side_effects import side_effects
from vitbench.core.parity.standard import Exact, Standard, WithinBudget, standard_of
from vitbench.core.speed import gpu, startup
from vitbench.formats import FORMATS
from vitbench.records.checklist import CheckItem, Topic
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.limits import RMS_LIMIT
from vitbench.records.result import Parity
from vitbench.records.serving import UnderLoad
from vitbench.records.words import Verdict

WRONG_ANSWERS = (Kind.WRONG_OUTPUT, Kind.CALL_FAILED)


@dataclass(frozen=True)
class Decider:
    """Decides a case's items, with one method per topic. A method returns None if its item has no evidence."""

    evidence: Evidence
    eager: Evidence | None
    speeds: Mapping[CheckItem, Decision] | None

    def decide(self, item: CheckItem) -> Decision | None:
        if item.topic == Topic.FILE:
            return self.before_any_launch
        if not self.was_launched:
            return None
        if reason := self.not_applicable.get(item):
            return Decision(Verdict.OK, does_not_apply=reason)
        if item.topic in (Topic.IMAGES, Topic.SHAPE, Topic.ARGUMENT):
            return self.answers_to(item)
        deciders: Mapping[str, Callable[[], Decision | None]] = {
            Topic.CALLS: lambda: self.calls,
            Topic.UNPROBED: lambda: Decision(Verdict.OK, checklist.unprobed(self.evidence)[item]),
            Topic.CUDA_GRAPH: self.cuda_graph,
            Topic.OUTPUT: lambda: self.output(item.subject),
            Topic.SIDE_EFFECTS: lambda: self.side_effects,
            Topic.BUDGET: lambda: self.budget,
            Topic.OTHER_PRECISION: lambda: other_precision.decision(
                self.evidence, self.budget.parity if self.budget else None, answers_wrongly=self.has_a_fault
            ),
            Topic.ACCURACY: self.accuracy,
            Topic.UNDER_LOAD: self.under_load,
            Topic.STARTUP: lambda: startup.decision(self.evidence) if self.answers_are_right else None,
            Topic.SPEED: lambda: self.speeds.get(item) if self.speeds and self.answers_are_right else None,
        }
        return deciders[item.topic]()

    @cached_property
    def before_any_launch(self) -> Decision:
        evidence = self.evidence
        if evidence.obstacle is not None:
            return Decision(None, [failures.not_judged(evidence.obstacle)])
        if evidence.export is None:
            return failures.reference_outcome(evidence.reference)
        return failures.export_outcome(evidence.export, evidence.case.target.format)

    @property
    def was_launched(self) -> bool:
        return self.before_any_launch.verdict is Verdict.OK and self.evidence.facts is not None

    @cached_property
    def not_applicable(self) -> Mapping[CheckItem, str]:
        return checklist.not_applicable(self.evidence)

    @cached_property
    def standard(self) -> Standard:
        return standard_of(self.evidence)

    @cached_property
    def checks(self) -> list[Check]:
        """Returns the checks without those that failed through no fault of the case, such as the machine's."""
        return [check for check in self.evidence.checks if not (check.failure and check.failure.cause.blameless)]

    @cached_property
    def measured(self) -> Parity | None:
        return assessments.summary(self.standard.answers, self.checks) if self.was_launched else None

    @property
    def figures(self) -> Parity | None:
        return None if self.is_excused else self.measured

    @cached_property
    def straying(self) -> float | None:
        return _eager_variation(self.evidence, self.eager)

    @cached_property
    def wrong(self) -> Sequence[assessments.Fault]:
        return _beyond_variation(assessments.faults_in(self.standard, self.checks), self.straying)

    @cached_property
    def diagnosis(self) -> mismatch_causes.Diagnosis | None:
        """Why a user's file answers wrongly, if a known cause fits. A file with no floating output has no error."""
        return mismatch_causes.diagnosis_of(
            self.evidence,
            error=None if self.measured is None else self.measured.error or 0.0,
            is_lossy=isinstance(self.standard, WithinBudget) and self.standard.why_lossy is not None,
        )

    @property
    def is_excused(self) -> bool:
        """Whether the file was compared with the wrong thing, such as other weights."""
        return self.diagnosis is not None and self.diagnosis.excuses

    def fault(self, findings: Sequence[Finding]) -> Decision:
        """Returns `broken`, or `unverifiable` for eager, whose fault leaves nothing to verify the others against."""
        return Decision(Verdict.UNVERIFIABLE if self.evidence.case.is_eager else Verdict.BROKEN, findings)

    def wrong_answer(self, finding: Finding, *, with_its_cause: bool = True) -> Decision:
        if (cause := self.diagnosis) is not None and cause.excuses:
            return Decision(None, [Finding(Kind.NOT_JUDGED, cause.message, cause.remedy)])
        return self.fault([cause.added_to(finding) if cause and with_its_cause else finding])

    @cached_property
    def wrong_answers(self) -> Decision | None:
        """Returns the decision that all items with a wrong answer share. `budget` reports over-budget answers."""
        if all(assessment.kind is Kind.OVER_BUDGET for _, assessment in self.wrong):
            return None
        return self.wrong_answer(assessments.wrong_output(self.standard.answers, self.wrong, self.checks))

    @cached_property
    def launches(self) -> Decision:
        """Decides whether the case loaded and ran on every probe without a failure."""
        evidence = self.evidence
        failed = [launch.failure for launch in evidence.launches if launch.failure is not None]
        if absent := next((failure for failure in failed if failure.cause is Cause.UNAVAILABLE), None):
            return failures.unavailable(absent)
        if faults := _failures(evidence):
            if faults[0].kind in WRONG_ANSWERS:
                decision = self.wrong_answer(faults[0], with_its_cause=self.wrong_answers is None)
                return replace(decision, findings=[*decision.findings, *faults[1:]])
            if (cause := evidence.file_facts and evidence.file_facts.if_unloadable) and cause.kind == faults[0].kind:
                faults[0] = mismatch_causes.Diagnosis(cause.message, cause.remedy).added_to(faults[0])
            return self.fault(faults)
        if excuse := next(iter([*_blameless_failures(evidence), *_unassessed(evidence, self.checks)]), None):
            return Decision(None, [] if self.wrong_answers else [failures.not_judged(excuse)])
        return PASSED

    @property
    def calls(self) -> Decision:
        """Decides whether all calls succeeded, including the many that `tune` makes to measure a p99."""
        if (tail := self.evidence.tail) is None or not self.launches.passes:
            return self.launches
        return serving.decision(UnderLoad(tail, tail), self.evidence, None, fault_under_load(self.evidence))

    @cached_property
    def undecided(self) -> list[Check]:
        return assessments.needing_noise(self.standard, self.checks)

    def answers_to(self, item: CheckItem) -> Decision | None:
        """Decides whether the answers to this item's probes are right. Returns None if that cannot be told."""
        answers = self.standard.answers
        probes = {index for index, probe in enumerate(answers.probes) if probe.item == item}
        if any(check.probe in probes for check, _ in self.wrong):
            return self.wrong_answers or self.budget
        if any(check.probe in probes for check in self.undecided):
            is_moot = self.wrong or self.straying is not None
            return None if is_moot else Decision(None, [failures.not_judged(_lack_of_noise(self.evidence))])
        if self.straying is not None:
            return None
        if not self.is_answered(probes):
            return None
        if not self.answers_are_right or self.evidence.case.is_eager:
            return PASSED
        return Decision(Verdict.OK, [*self.ties, *blind_spots.tied_probe_findings(answers, item)])

    def is_answered(self, probes: set[int]) -> bool:
        loadable = self.evidence.loadable
        return bool(loadable and loadable.made_its_reference) or probes <= {check.probe for check in self.checks}

    @cached_property
    def ties(self) -> list[Finding]:
        return list(assessments.tie_findings(self.standard.answers, self.checks))

    @cached_property
    def side_effects(self) -> Decision | None:
        if self.is_excused:
            return None
        effects, excuses = _side_effects(self.evidence, self.eager, self.checks)
        if effects:
            return self.fault(effects)
        if excuses:
            return Decision(None, [failures.not_judged(excuse) for excuse in excuses])
        return PASSED if self.launches.passes else None

    @property
    def has_a_fault(self) -> bool:
        decisions = (self.launches, self.wrong_answers, self.side_effects)
        return any(decision is not None and decision.verdict is Verdict.BROKEN for decision in decisions)

    @property
    def ran_soundly(self) -> bool:
        """Whether it answered every probe, with no fault other than a loss beyond its budget."""
        return self.launches.passes and self.wrong_answers is None and self.side_effects == PASSED

    @cached_property
    def budget(self) -> Decision | None:
        if not isinstance(self.standard, WithinBudget) or not self.ran_soundly or self.undecided:
            return None
        decision = budget.judged(self.standard, self.checks, self.wrong, self.measured or Parity())
        return decision if decision.verdict is Verdict.BROKEN or not self.doubts else replace(decision, findings=())

    @cached_property
    def doubts(self) -> list[Finding]:
        """Returns the reasons why no check of this case's answers could fail."""
        if self.straying is not None:
            return [blind_spots.unrepeatable(self.straying)]
        return blind_spots.doubts(self.standard.answers, self.evidence.case.reference.precision)

    def output(self, name: str) -> Decision | None:
        if not self.ran_soundly or (self.budget is not None and self.budget.verdict is Verdict.BROKEN):
            return None
        if self.doubts:
            return Decision(Verdict.UNVERIFIABLE, self.doubts)
        facts = self.evidence.facts
        if facts is None or not self.answers_are_right:
            return PASSED
        blind = [] if self.evidence.case.is_eager else blind_spots.output_blind_spots(self.standard.answers, name)
        return Decision(Verdict.OK, [*blind, *blind_spots.caveats(facts)])

    def cuda_graph(self) -> Decision | None:
        if (failure := self.evidence.not_captured) is None:
            return PASSED if self.launches.passes else None
        finding = gpu.not_captured(failure, is_eager=False)
        if FORMATS[self.evidence.file_format].has_own_runtime:
            return Decision(Verdict.OK, [finding], does_not_apply="torch's graphs do not capture its runtime")
        if self.eager is not None and self.eager.not_captured is not None:
            return Decision(Verdict.OK, [finding], does_not_apply="eager cannot be captured either")
        return Decision(Verdict.OK, [replace(finding, waiver=str(finding.kind))])

    @cached_property
    def answers_are_right(self) -> bool:
        if not self.was_launched or not self.ran_soundly or self.doubts or self.undecided:
            return False
        return self.budget is None or self.budget.passes

    @property
    def hazard_findings(self) -> list[Finding]:
        """Returns the findings on hazards, which lie outside the promise and so are not on the list of checks."""
        return hazards.findings(self.standard, self.evidence.hazard_checks, self.evidence.hazards_cut_short)

    def accuracy(self) -> Decision | None:
        decision = accuracy.decision(self.evidence, self.eager)
        is_telling = decision is not None and (
            decision.verdict in (Verdict.OK, Verdict.BROKEN) or self.answers_are_right
        )
        return decision if is_telling else None

    def under_load(self) -> Decision | None:
        if (load := self.evidence.under_load) is None:
            return None
        return serving.decision(load, self.evidence, self.eager, fault_under_load(self.evidence))


def _lack_of_noise(evidence: Evidence) -> Failure:
    failure = evidence.noise_failure
    reason = "Some answers need more noise to be measured before they can be judged, and that could not be done"
    remedy = (
        failure and failure.cause.blameless and failure.remedy
    ) or "Run it where the model's code is, or export again."
    return Failure(Cause.MACHINE, f"{reason}: {failure}" if failure else f"{reason}.", remedy=remedy)


def fault_under_load(evidence: Evidence) -> serving.Fault:
    """Returns a function that says why an answer under load is wrong, or None if it is right.

    As in a launch, each image counts at its worst over all the calls so far. The noise must be complete.
    """
    standard, calls, cache = standard_of(evidence), evidence.checks, dict[object, str | None]()

    def fault(check: Check) -> str | None:
        if (assessment := standard.assess(check)).ratio > 1:
            return assessment.why
        if not isinstance(standard, WithinBudget):
            return None
        key = (
            check.probe,
            *(image.agreement for output in check.outputs if output.distance for image in output.distance.images),
        )
        if key not in cache:
            calls.append(check)
            before = next(filter(None, cache.values()), None)
            is_short = any(share is not None and share < 1 for share in key[1:])
            cache[key] = (before or next(budget.agreement_shortfalls(standard, calls), None)) if is_short else None
        return cache[key]

    return fault


def _eager_variation(evidence: Evidence, eager: Evidence | None) -> float | None:
    """Returns how far two copies of eager differ, or None if that is no more than rounding."""
    facts = evidence.facts
    errors = [facts.copy_error] if facts and facts.copy_error > evidence.case.reference.precision.floor else []
    if eager is not None:
        errors += [
            _error_of(check) for check, _ in assessments.faults_in(Exact(eager.answers), eager.checks) if check.outputs
        ]
    return max(errors, default=None)


def _error_of(check: Check) -> float:
    return max((output.distance.error if output.distance else 1.0 for output in check.outputs), default=1.0)


def _beyond_variation(faults: Sequence[assessments.Fault], straying: float | None) -> Sequence[assessments.Fault]:
    """Keeps the faults that far exceed eager's own variation. If eager varies, no file can be `ok` anyway."""
    if straying is None:
        return faults
    return [(check, fault) for check, fault in faults if check.failure or _error_of(check) > RMS_LIMIT * straying]


def _side_effects(
    evidence: Evidence, eager: Evidence | None, checks: Sequence[Check]
) -> tuple[list[Finding], list[Failure]]:
    """Returns the side effects that eager does not have, and the reasons if they cannot be compared with eager's."""
    effects = side_effects(checks, eager.checks if eager else (), evidence.answers)
    if not effects or eager is None or any(launch.failure is None for launch in eager.launches):
        return effects, []
    reason = "It writes to its input or reuses memory, and eager did not run to show whether it does the same."
    return [], [Failure(Cause.MACHINE, reason, remedy="See eager's finding.")]


def _failures(evidence: Evidence) -> list[Finding]:
    """Returns findings for the launch and load failures that are the case's own fault."""
    is_eager, python_load, cut_short = evidence.case.is_eager, evidence.python_load, evidence.hazards_cut_short
    findings = [
        failures.launch_finding(launch, launch.failure, is_eager, evidence.artifact is not None)
        for launch in evidence.launches
        if launch.failure is not None and not launch.failure.cause.blameless
    ][:1]
    if python_load is not None and not python_load.cause.blameless:
        findings.append(failures.python_load_finding(python_load, evidence.file_format))
    if cut_short is not None and not cut_short.cause.blameless:
        findings.append(failures.launch_finding(Observation(Stage.LOAD), cut_short, is_eager))
    return findings


def _blameless_failures(evidence: Evidence) -> list[Failure]:
    errors = [
        *(launch.failure for launch in evidence.launches),
        *(check.failure for check in evidence.checks),
        evidence.python_load,
    ]
    return [failure for failure in errors if failure is not None and failure.cause.blameless]


def _unassessed(evidence: Evidence, checks: Sequence[Check]) -> list[Failure]:
    """Returns a failure if a probe was never called, since a verdict is `ok` only if every probe was assessed."""
    answered = {check.probe for check in checks}
    missing = [probe.label for index, probe in enumerate(evidence.answers.probes) if index not in answered]
    is_brief = evidence.loadable is not None and evidence.loadable.made_its_reference
    if evidence.answers.probes and (not missing or (is_brief and answered)):
        return []
    return [Failure(Cause.MACHINE, f"It was not called on {next(iter(missing), 'any probe')}.", remedy="Run again.")]
