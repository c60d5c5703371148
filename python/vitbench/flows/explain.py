"""`vitbench explain`."""

from collections.abc import Sequence
from pathlib import Path

from vitbench.flows import artifacts, run
from vitbench.flows.measure import MeasureOptions
from vitbench.flows.workshop import Workshop
from vitbench.host.launches import Launcher
from vitbench.judge import location, verdicts
from vitbench.judge.parity import Rule
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Location
from vitbench.records.finding import Kind
from vitbench.records.job import ExposureAnswer, ExposureJob, Mode, StoredModel
from vitbench.records.launch import Check
from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict

_OTHER_PROBES = 3


def explain(shop: Workshop, selected: Sequence[Sequence[Evidence]], text: str) -> tuple[Explanation, Evidence]:
    """Checks the cases that the text picks, and looks into the one that is broken."""
    result = run.run(shop.store, shop.toolchain, selected, MeasureOptions(parity_only=True), shop.progress)
    row = _pick([row for row in result.cases if text.strip().lower() in row.id.lower()], text)
    evidence = next(each for cases in selected for each in cases if each.id == row.id)
    if row.verdict is Verdict.BROKEN and any(finding.kind == Kind.WRONG_OUTPUT for finding in row.findings):
        shop.progress.phase("exporting again, with every layer exposed", 1)
        with shop.progress.step(row.id):
            found = _locate(shop, evidence, shop.toolchain.workers.scratch())
    else:
        found = Location(None, _without_layers(row))
    return Explanation(
        result.schema, row.id, found.first_difference, found.summary, found.layers, row, result.environment
    ), evidence


def _pick(rows: Sequence[CaseResult], text: str) -> CaseResult:
    exact = [row for row in rows if row.id == text.strip()]
    candidates = exact or [row for row in rows if row.verdict is Verdict.BROKEN]
    if len(candidates) > 1:
        raise UsageError("Several broken cases match. Name one:" + "".join(f"\n  {row.id}" for row in candidates))
    return next(iter([*candidates, *(row for row in rows if row.verdict is not Verdict.OK), rows[-1]]))


def _without_layers(row: CaseResult) -> str:
    if row.verdict is Verdict.OK:
        return "Nothing that matches is broken: it computes what eager does."
    if row.verdict is Verdict.BROKEN:
        return (
            "No route gave a file that runs."
            if row.artifact is None
            else "The file fails before it gives a wrong answer."
        )
    return "It could not be held against eager."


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
