"""`vitbench explain`."""

import copy
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from vitbench.flows import artifacts, run
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.workshop import Workshop
from vitbench.host import files
from vitbench.host.launcher import Launcher
from vitbench.judge import location, profile, verdicts
from vitbench.judge.parity import Rule
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Location
from vitbench.records.finding import Kind
from vitbench.records.job import Done, ExposureAnswer, ExposureJob, Mode, ProfileJob, StoredModel
from vitbench.records.launch import Check
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import Verdict

_OTHER_PROBES = 3


def explain(
    shop: Workshop, selected: Sequence[Sequence[Evidence]], text: str, options: MeasureOptions, trace: Path | None
) -> tuple[Explanation, Evidence]:
    """Checks the cases that the text picks. It looks into the one that is broken, or else times them all."""
    result, row, evidence = _pick(shop, selected, text, dataclasses.replace(options, parity_only=True))
    if row.verdict is Verdict.OK:
        result, row, evidence = _pick(shop, selected, text, options)
    explanation = Explanation(result.schema, row.id, None, _without_layers(row), (), row, result.environment)
    if row.verdict is Verdict.BROKEN and any(finding.kind == Kind.WRONG_OUTPUT for finding in row.findings):
        shop.progress.phase("exporting again, with every layer exposed", 1)
        with shop.progress.step(row.id):
            found = _locate(shop, evidence, shop.toolchain.workers.scratch())
        explanation = dataclasses.replace(explanation, **vars(found))
    elif row.verdict in (Verdict.OK, Verdict.SLOW) and row.artifact is not None:
        shop.progress.phase("profiling", 1)
        with shop.progress.step(row.id):
            explanation = _profiled(shop, explanation, evidence, options.threads, trace)
    return explanation, evidence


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

    def merit(row: CaseResult) -> tuple[object, ...]:
        right, speedup = row.verdict in (Verdict.OK, Verdict.SLOW), (row.latency and row.latency.speedup) or 0
        return row not in broken, right, row.verdict is Verdict.OK, right and row.artifact is None, speedup

    row = min(rows, key=merit)
    return result, row, next(each for cases in fresh for each in cases if each.id == row.id)


def _without_layers(row: CaseResult) -> str:
    if row.verdict in (Verdict.OK, Verdict.SLOW):
        speedup = row.latency and row.latency.speedup
        return "It computes what eager does" + (f", at {speedup:.2f}× its speed." if speedup else ".")
    if row.verdict is Verdict.BROKEN:
        return (
            "No route gave a file that runs."
            if row.artifact is None
            else "The file fails before it gives a wrong answer."
        )
    return "It could not be held against eager."


def _profiled(
    shop: Workshop, explanation: Explanation, evidence: Evidence, threads: int, trace: Path | None
) -> Explanation:
    case, survey, artifact = evidence.case, evidence.reference.survey, str(evidence.artifact)
    assert survey is not None
    made = shop.toolchain.workers.scratch() / "trace.json"
    job = ProfileJob(
        shop.stored_model(case.reference, survey),
        case.target.format,
        str(shop.store.folder / artifact),
        str(made),
        threads,
    )
    answer = shop.toolchain.workers.call(job, Done, environment=shop.toolchain.loader_settings)
    if isinstance(answer, Failure):
        return dataclasses.replace(explanation, summary=f"{explanation.summary} It cannot be profiled: {answer}")
    trace = trace or (shop.store.shown / artifact).with_name("trace.json")
    files.write_whole(trace, content := made.read_bytes())
    operators = profile.operators(json.loads(content)["traceEvents"], case.target.format)
    latency, summary = explanation.case.latency, explanation.summary
    if explanation.case.verdict is Verdict.SLOW or (latency and latency.speedup and latency.speedup < 1):
        summary += f" {profile.summary(operators)}"
    return dataclasses.replace(explanation, summary=summary, operators=operators, trace=str(trace))


def first_wrong_check(evidence: Evidence) -> Check | None:
    rule, checks = verdicts.rule_of(evidence), [check for launch in evidence.launches for check in launch.checks]
    return next((check for check in checks if rule and (rule.fault(check) or rule.unequal([check]))), None)


def _locate(shop: Workshop, evidence: Evidence, folder: Path) -> Location:
    case, survey, export = evidence.case, evidence.reference.survey, evidence.export
    assert survey is not None and export is not None and export.route is not None and export.file is not None
    wrong = check.probe if (check := first_wrong_check(evidence)) else 0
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
