"""Finds the first module in which a broken file differs from its model."""

from dataclasses import replace

from vitbench.core.artifacts import routes as artifacts
from vitbench.core.checks import verdicts
from vitbench.core.launching.launcher import Launcher
from vitbench.core.parity.assessments import faults_in
from vitbench.core.parity.other_precision import overflow_in_words
from vitbench.core.parity.standard import Exact, WithinBudget, standard_of
from vitbench.features.explain import first_difference, location
from vitbench.features.explain.jobs import (
    ExposureAnswer,
    ExposureJob,
    Hooks,
    HooksJob,
    Inside,
    InsideJob,
    Ranking,
    RankingJob,
)
from vitbench.features.explain.records import Explanation, Location
from vitbench.formats import FORMATS
from vitbench.records.answers import Varies
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.job import Loadable, Mode, StoredModel
from vitbench.records.launch import Check, Stage
from vitbench.records.other_precision import OtherPrecision
from vitbench.system import machine
from vitbench.system.progress import Progress

_OTHER_PROBES = 3
_NOT_EXPOSED = "The model cannot be exported so that it returns every layer's values, so no module can be named"


def located(launcher: Launcher, explanation: Explanation, evidence: Evidence, progress: Progress) -> Explanation:
    """Adds to the explanation where a broken file first differs from its model.

    Hooks are checked before layers, because looking inside a file may run hooks that a launch skips.
    """
    kinds, loadable = {finding.kind for finding in explanation.case.findings}, evidence.loadable
    if Kind.OVERFLOW in kinds and isinstance(other := evidence.elsewhere, OtherPrecision) and other.overflow:
        summary = f"The fault is that {overflow_in_words(other.overflow)}"
        return replace(
            explanation, first_difference=other.overflow.module, first_node=other.overflow.node, summary=summary
        )
    if loadable is None or not kinds & {Kind.WRONG_OUTPUT, Kind.CALL_FAILED}:
        return explanation
    progress.phase("Looking for the first layer that differs", 1)
    with progress.step(explanation.id):
        hooks = launcher.ask(loadable, HooksJob(loadable), Hooks)
        if isinstance(hooks, Hooks) and hooks.names:
            return replace(explanation, **vars(first_difference.of_hooks(hooks)))
        if Kind.WRONG_OUTPUT not in kinds:
            return explanation
        wrong = next(iter(verdicts.wrong_checks(evidence)), None)
        if wrong is not None and (wrong.calls > 1 or wrong.stage in (Stage.TIMING, Stage.REPLAY)):
            return replace(explanation, **vars(location.of_a_later_call(wrong.stage is Stage.REPLAY)))
        exports_again = evidence.file_facts is None and not FORMATS[loadable.format].shows_its_graph
        locate = _export_exposed if exports_again else _look_inside
        return replace(explanation, **vars(locate(launcher, evidence, loadable, wrong)))


def ranked(launcher: Launcher, explanation: Explanation, evidence: Evidence, progress: Progress) -> Explanation:
    """Ranks a lossy file's layers by the error that each adds on the worst probe, since all of them differ."""
    loadable, standard = evidence.loadable, standard_of(evidence)
    answered = [check for check in evidence.checks if check.failure is None]
    if loadable is None or not answered or not isinstance(standard, WithinBudget):
        return explanation
    if not FORMATS[loadable.format].shows_its_graph or not faults_in(Exact(standard.answers), answered):
        return explanation

    def priority(check: Check) -> tuple[bool, float]:
        error = max((output.distance.error for output in check.outputs if output.distance), default=0)
        return standard.probe_of(check).varies is Varies.USERS, error

    progress.phase("Measuring the error that each layer adds", 1)
    with progress.step(explanation.id):
        answer = launcher.ask(loadable, RankingJob(loadable, max(answered, key=priority).probe), Ranking)
    if isinstance(answer, Failure) or not answer.layers:
        why = answer if isinstance(answer, Failure) else "none of the model's was found in it."
        return replace(explanation, summary=f"{explanation.summary} Its layers cannot be ranked: {why}")
    worst = answer.layers[0]
    summary = f"{explanation.summary} The layer that adds the most error is {worst.module}, with {worst.error:.2g}."
    return replace(explanation, summary=summary, added_errors=answer.layers)


def _export_exposed(launcher: Launcher, evidence: Evidence, loadable: Loadable, wrong: Check | None) -> Location:
    """Locates the fault by exporting again by the same route, with every module's input and output returned."""
    assert evidence.export is not None
    (route,) = FORMATS[loadable.format].routes_for(evidence.export.route)
    folder, facts, probe = launcher.scratch(), loadable.model.facts, wrong.probe if wrong else 0
    others = range(probe if facts.stateful else min(_OTHER_PROBES, len(facts.answers.probes)))
    job = ExposureJob(loadable.model, tuple(sorted({*others, probe})), route.enters_torch_layers, str(folder))
    if isinstance(exposure := launcher.ask(loadable, job, ExposureAnswer), Failure):
        return _failure_location(exposure, _NOT_EXPOSED)
    if not exposure.taps:
        return Location("", "The model calls no modules, so the fault lies in its own forward.")
    model = StoredModel(loadable.reference, exposure.facts, str(folder), exposure.taps)
    exposed = replace(loadable, model=model, file=str(folder / route.file))
    saved = artifacts.save(
        launcher.toolchains[0], exposed, route.name, machine.threads_for_jobs(), evidence.case.file_from
    )
    if isinstance(saved, Failure):
        return _failure_location(saved, _NOT_EXPOSED)
    launch = launcher.run(exposed, Mode.CHECK)
    if launch.failure is not None and not launch.checks:
        return _failure_location(launch.failure, _NOT_EXPOSED)
    return location.locate(Exact(exposure.facts.answers), launch.checks, model.taps)


def _look_inside(launcher: Launcher, evidence: Evidence, loadable: Loadable, wrong: Check | None) -> Location:
    """Locates the fault from the values inside the saved file, without exporting it again."""
    checks = evidence.checks
    if wrong is None or any(check.probe == wrong.probe for check in checks[: checks.index(wrong)]):
        return location.of_a_later_call()
    if wrong.failure is not None:
        return Location(None, f"It raises, so no layer can be compared: {wrong.failure}")
    answer = launcher.ask(
        loadable, InsideJob(loadable, wrong.probe, first_difference.gaps_of(standard_of(evidence), wrong)), Inside
    )
    if isinstance(answer, Failure):
        return _failure_location(answer, "No module or weight can be named, for vitbench cannot look inside it")
    return first_difference.locate(answer)


def _failure_location(failure: Failure, what: str) -> Location:
    if failure.cause.blameless:
        raise UsageError(f"{failure.reason} {failure.remedy or ''}")
    return Location(None, f"{what}: {failure}")
