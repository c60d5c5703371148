"""`vitbench explain TEXT`, and the steps that `explain FILE` shares with it."""

import copy
import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from vitbench.flows import artifacts, run
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.workshop import Workshop
from vitbench.host import files
from vitbench.host.launcher import Launcher
from vitbench.judge import inside, location, profile, verdicts
from vitbench.judge.parity import Rule
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Location
from vitbench.records.finding import Kind
from vitbench.records.foreign import PLAINLY, Calling
from vitbench.records.inside import Hooks, HooksJob
from vitbench.records.job import Done, ExposureAnswer, ExposureJob, Mode, ProfileJob, StoredModel
from vitbench.records.launch import Check, Stage
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import Verdict

_OTHER_PROBES = 3


@dataclasses.dataclass(frozen=True)
class Subject:
    """What was explained."""

    evidence: Evidence
    calling: Calling = PLAINLY


def explain(
    shop: Workshop, selected: Sequence[Sequence[Evidence]], text: str, options: MeasureOptions, trace: Path | None
) -> tuple[Explanation, Subject]:
    """Checks the cases that the text picks. It looks into the one that is broken, or else times them all."""
    result, row, evidence = _pick(shop, selected, text, dataclasses.replace(options, parity_only=True))
    if row.verdict is Verdict.OK and not options.parity_only:
        result, row, evidence = _pick(shop, selected, text, options)
    explanation = of_verdict(result, row)
    if row.artifact is None or (survey := evidence.reference.survey) is None:
        return explanation, Subject(evidence)
    model, format = shop.stored_model(evidence.case.reference, survey), evidence.case.target.format
    launcher = Launcher(shop.toolchain, model, format, shop.store.folder / row.artifact, options.threads)
    if row.verdict is Verdict.BROKEN:
        explanation = located(shop, explanation, launcher, lambda: _export_exposed(shop, evidence))
    elif row.latency is not None:
        trace = trace or (shop.store.shown / row.artifact).with_name("trace.json")
        explanation = profiled(shop, explanation, launcher, trace)
    return explanation, Subject(evidence)


def of_verdict(result: Result, row: CaseResult) -> Explanation:
    return Explanation(result.schema, row.id, None, location.of_verdict(row), (), row, result.environment)


def located(
    shop: Workshop, explanation: Explanation, launcher: Launcher, locate: Callable[[], Location]
) -> Explanation:
    """Of a broken file. Hooks come first, for any way of looking inside may run those that a launch skips."""
    kinds = {finding.kind for finding in explanation.case.findings}
    if not kinds & {Kind.WRONG_OUTPUT, Kind.CALL_FAILED}:
        return explanation
    shop.progress.phase("looking for the first difference", 1)
    with shop.progress.step(explanation.id):
        job = HooksJob(launcher.model, launcher.format, str(launcher.artifact), launcher.calling)
        answer = shop.toolchain.workers.call(job, Hooks, environment=shop.toolchain.loader_settings)
        hooks = Hooks() if isinstance(answer, Failure) else answer
        if hooks.names:
            return dataclasses.replace(explanation, **vars(inside.of_hooks(hooks)))
        return dataclasses.replace(explanation, **vars(locate())) if Kind.WRONG_OUTPUT in kinds else explanation


def _pick(
    shop: Workshop, selected: Sequence[Sequence[Evidence]], text: str, options: MeasureOptions
) -> tuple[Result, CaseResult, Evidence]:
    """The worst case that matches."""
    fresh = copy.deepcopy(selected)
    result = run.run(shop.store, shop.toolchain, fresh, options, shop.progress)
    rows = [row for row in result.cases if text.strip().lower() in row.id.lower()]
    rows = [row for row in rows if row.id == text.strip()] or rows
    if len(broken := [row for row in rows if row.verdict is Verdict.BROKEN]) > 1:
        raise UsageError("Several broken cases match. Name one:" + "".join(f"\n  {row.id}" for row in broken))
    row = worst(rows)
    return result, row, next(each for cases in fresh for each in cases if each.id == row.id)


def worst(rows: Sequence[CaseResult]) -> CaseResult:
    def merit(row: CaseResult) -> tuple[object, ...]:
        right, speedup = row.verdict in (Verdict.OK, Verdict.SLOW), (row.latency and row.latency.speedup) or 0
        return row.verdict is not Verdict.BROKEN, right, row.verdict is Verdict.OK, right and not row.artifact, speedup

    return min(rows, key=merit)


def profiled(shop: Workshop, explanation: Explanation, launcher: Launcher, trace: Path | None) -> Explanation:
    made, file = shop.toolchain.workers.scratch() / "trace.json", str(launcher.artifact)
    job = ProfileJob(launcher.model, launcher.format, file, str(made), launcher.threads, launcher.calling)
    shop.progress.phase("profiling", 1)
    with shop.progress.step(explanation.id):
        answer = shop.toolchain.workers.call(job, Done, environment=shop.toolchain.loader_settings)
    if isinstance(answer, Failure):
        return dataclasses.replace(explanation, summary=f"{explanation.summary} It cannot be profiled: {answer}")
    content = made.read_bytes()
    if trace is not None:
        files.write_whole(trace, content)
    operators = profile.operators(json.loads(content)["traceEvents"], launcher.format)
    latency, summary = explanation.case.latency, explanation.summary
    if explanation.case.verdict is Verdict.SLOW or (latency and latency.speedup and latency.speedup < 1):
        summary += f" {profile.summary(operators)}"
    return dataclasses.replace(
        explanation, summary=summary, operators=operators, trace=None if trace is None else str(trace)
    )


def first_wrong_check(evidence: Evidence) -> Check | None:
    rule, checks = verdicts.rule_of(evidence), [check for launch in evidence.launches for check in launch.checks]
    return next((check for check in checks if rule and (rule.fault(check) or rule.unequal([check]))), None)


def _export_exposed(shop: Workshop, evidence: Evidence) -> Location:
    """Exports the model again by the same route, now returning what goes into and out of every module."""
    folder = shop.toolchain.workers.scratch()
    case, survey, export = evidence.case, evidence.reference.survey, evidence.export
    assert survey is not None and export is not None and export.route is not None and export.file is not None
    check = first_wrong_check(evidence)
    if check is not None and (check.calls > 1 or check.stage in (Stage.TIMING, Stage.REPLAY)):
        return location.of_a_later_call(check.stage is Stage.REPLAY)
    wrong = check.probe if check else 0
    others = range(wrong if survey.stateful else min(_OTHER_PROBES, len(survey.probes)))
    job = ExposureJob(
        shop.stored_model(case.reference, survey),
        probes=tuple(sorted({*others, wrong})),
        inside_torch_layers=export.route not in ("symbolic_trace", "fx"),
        folder=str(folder),
    )
    exposure = shop.toolchain.workers.call(job, ExposureAnswer, model_files=survey.model_files)
    if isinstance(exposure, Failure):
        return _not_exposed(exposure)
    if not exposure.taps:
        return Location("", "The model calls no modules, so the fault lies in its own forward.")
    model, file = StoredModel(case.reference, exposure.survey, str(folder), exposure.taps), folder / export.file
    saved = artifacts.save(shop, model, case.target.format, export.route, file, shop.threads_each(1))
    if isinstance(saved, Failure):
        return _not_exposed(saved)
    launch = Launcher(shop.toolchain, model, case.target.format, file).run(Mode.CHECK)
    if launch.failure is not None and not launch.checks:
        return _not_exposed(launch.failure)
    return location.locate(
        Rule.of(exposure.survey, case.reference.precision, launch.eager), launch.checks, exposure.taps
    )


def _not_exposed(failure: Failure) -> Location:
    if failure.cause.blameless:
        raise UsageError(f"{failure.reason} {failure.remedy or ''}")
    return Location(
        None, f"The model cannot be exported with its intermediates exposed, so no module can be named: {failure}"
    )
