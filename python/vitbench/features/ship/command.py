"""`vitbench ship`: checks one artifact afresh, and writes it with all that a server needs."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from vitbench.core import more_noise
from vitbench.core.artifacts import exporters, stored_cases
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.parity.side_effects import effects_of
from vitbench.core.parity.standard import WithinBudget, standard_of
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.presenting.image_names import without_image_names
from vitbench.features.ship import destination, evidence_page, shipped_code, triton
from vitbench.features.ship.records import (
    EVIDENCE,
    LABELS,
    LOAD_SCRIPT,
    PAIRS,
    PREDICT_SCRIPT,
    PREPROCESSING,
    REQUIREMENTS,
    Interface,
    InterfaceJob,
    LoadScriptAnswer,
    LoadScriptJob,
    Packed,
    PackJob,
    PredictJob,
    Shipment,
)
from vitbench.formats import FORMATS
from vitbench.records import secrets
from vitbench.records.accuracy import Scores
from vitbench.records.case import Budget
from vitbench.records.errors import Failure, UsageError
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Kind
from vitbench.records.gate import Exit, Gate
from vitbench.records.job import Done
from vitbench.records.manifest import GIVEN_WEIGHTS, Hardware, Plan
from vitbench.records.result import CaseResult, Command, Result
from vitbench.records.words import RIGHT_VERDICTS
from vitbench.system import files, native
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain, open_toolchain
from vitbench.system.workers import Imported

T = TypeVar("T")
_SLASHES_IN_AN_ID = 5


@dataclass(frozen=True)
class ShipRequest:
    store: ArtifactStore
    text: str
    folder: Path
    gate: Gate
    timeout_seconds: float
    with_inputs: bool = False
    reports: tuple[Path, ...] = ()
    """The files that the command writes afterwards."""
    labels: tuple[str, ...] | None = None
    for_triton: bool = False


@dataclass(frozen=True)
class Shipped:
    result: Result
    gate: Gate
    """The gate for the exit code. It passes the result, or calls it slow, only if the folder was written."""
    told: list[str]
    """The messages for the user about the folder."""


def ship(request: ShipRequest, options: MeasureOptions, progress: Progress) -> Shipped:
    """Checks one artifact again and, if it passes, writes it to the folder with its pairs, loader and evidence."""
    store = request.store
    with store.reading() as plan:
        selected = _select_artifact(store, plan, request.text)
        selected[0][1].answers.require_classes(request.labels)
        backend = triton.backend_for(selected[0][1]) if request.for_triton else None
        destination.require_free(request.folder, names := _planned_names(selected[0][1]))
        destination.require_apart(
            request.folder, [*names, GIVEN_WEIGHTS, PREDICT_SCRIPT, PREPROCESSING, LABELS], request.reports
        )
        with open_toolchain(sys.executable, request.timeout_seconds, store.workdir(plan)) as toolchain:
            pipeline = Pipeline(toolchain, replace(options, sets_the_runtime=True), progress)
            judged = pipeline.judge(pipeline.prepare_stored(store, selected), Command.RUN, partial=True)
            result = judged.result
            if not _may_ship(result, request.gate):
                return _refused(result, request)

            progress.phase("Writing the folder, and trying its scripts", 1)
            with progress.step(str(request.folder)), secrets.concealing(selected[0][0].case.reference.model.kwargs):
                staged = toolchain.workers.scratch()
                shipment = _write_and_try_code(
                    toolchain, _pack(toolchain, request, judged.groups[0], result, staged), staged
                )
                if backend is not None:
                    interface = Launcher([toolchain]).ask(shipment.loadable, InterfaceJob(shipment.loadable), Interface)
                    triton.write_repository(
                        shipment, backend, _require_success(interface, "Its shapes could not be read"), staged
                    )
                (staged / EVIDENCE).write_text(evidence_page.render(shipment), "utf-8", "replace")
                written = destination.put(request.folder, staged)
    needs = [evidence_page.needs_in_words(shipment)] if shipment.needs else []
    if why := shipment.why_no_predict_script:
        lacking = PREDICT_SCRIPT if PREPROCESSING in written else f"{PREPROCESSING}, and no {PREDICT_SCRIPT}"
        notes = [f"There is no {lacking}. {why}"]
    else:
        notes = [f"To try it: {shlex.join(['python', str(request.folder / PREDICT_SCRIPT), 'photo.jpg'])}"]
    return Shipped(result, request.gate, [f"Shipped to {request.folder}: {', '.join(written)}.", *needs, *notes])


def _refused(result: Result, request: ShipRequest) -> Shipped:
    """Returns the outcome when nothing is shipped. Neither a suite's `expect` nor `--fail-on none` excuses the file."""
    cases = tuple(replace(case, expected=None, asked_by_name=True) for case in result.cases)
    messages = [f"Nothing was written to {request.folder}."]
    return Shipped(replace(result, cases=cases), replace(request.gate, lenient=False), messages)


def _select_artifact(store: ArtifactStore, plan: Plan, text: str) -> list[list[Evidence]]:
    """Returns [eager, case] for every row of the one file that `text` picks. The row that it names comes first."""
    wanted = text.strip()
    plan = _plan_that_has(store, plan, wanted)
    matching = [case for cases in stored_cases.select(store, plan, text=text) for case in cases]
    named = [case for case in matching if case.id == wanted] or [
        case for case in matching if wanted.lower() in case.id.lower()
    ]
    if not (with_files := [row for row in named if FORMATS[row.case.target.format].has_file]):
        raise UsageError(f"{named[0].id} has no file to ship. Name a case in a format that is saved.")
    if len(folders := {store.case_folder(row.case) for row in with_files}) > 1:
        raise UsageError("Several files match. Name one:" + "".join(f"\n  {row.id}" for row in with_files))
    rows = [[cases[0], case] for cases in stored_cases.select(store, plan) for case in cases[1:]]
    file_rows = [row for row in rows if store.case_folder(row[1].case) in folders]
    return sorted(file_rows, key=lambda row: row[1].id != with_files[0].id)


def _plan_that_has(store: ArtifactStore, plan: Plan, text: str) -> Plan:
    """A whole id may name a case of an earlier export or `tune`, whose files are still in the folder."""
    latest, earlier = (
        [case for cases in stored_cases.stored_evidence(store, side) for case in cases]
        for side in (plan.cases, plan.earlier)
    )
    if any(case.id == text for case in latest):
        return plan
    if (named := next((case for case in earlier if case.id == text), None)) and named.export:
        return replace(plan, cases=plan.earlier)
    if text.count("/") >= _SLASHES_IN_AN_ID and not any(text.lower() in case.id.lower() for case in latest):
        raise UsageError(
            f"{store.shown} no longer holds {text}, or its model has changed. "
            "Run the `vitbench tune` or `vitbench export` that made it again, and then this command."
        )
    return plan


def _shipped_names(evidence: Evidence) -> dict[str, str]:
    """Maps each file's name in the store to its shipped name, which drops the folder of an exporter's files."""
    stored = evidence.export.stamps if evidence.export else {}
    return {name: name.removeprefix(f"{exporters.FOLDER}/") for name in stored}


def _planned_names(evidence: Evidence) -> list[str]:
    """Returns the names of the files that will be written, as far as they are known before the check."""
    artifact_files = list(_shipped_names(evidence).values())
    added = [PAIRS, EVIDENCE, REQUIREMENTS, *shipped_code.names_for(evidence.file_format)]
    if clash := next((name for name in artifact_files if name in (*added, GIVEN_WEIGHTS, PREDICT_SCRIPT)), None):
        raise UsageError(f"The artifact has a file {clash}, and ship writes one too. Have its exporter rename that.")
    return [*artifact_files, *added]


def _may_ship(result: Result, gate: Gate) -> bool:
    """Returns whether every case is right, even if slow, and none is failed by --fail-on."""
    passes = gate.of_result(result) in (Exit.OK, Exit.SLOW)
    return passes and all(case.verdict in RIGHT_VERDICTS for case in result.cases)


def _pack(toolchain: Toolchain, request: ShipRequest, group: Group, result: Result, staged: Path) -> Shipment:
    """Copies the artifact to `staged`, and writes its pairs, preprocessing and labels beside it."""
    eager, evidence = group.cases.values()
    export, loadable, store = evidence.export, evidence.loadable, request.store
    assert export is not None and export.file is not None and loadable is not None
    _copy(store.case_folder(evidence.case), names := _shipped_names(evidence), staged)
    if loadable.calling.weights is not None:
        shutil.copyfile(loadable.calling.weights, staged / GIVEN_WEIGHTS)
    stamps = files.stamps_below(staged)
    if changed := next((new for old, new in names.items() if stamps[new].sha256 != export.stamps[old].sha256), None):
        raise UsageError(f"{changed} changed while it was being checked. Run `vitbench export` again.")
    model, budget = (
        loadable.model,
        standard.budget if isinstance(standard := standard_of(evidence), WithinBudget) else None,
    )
    if not request.with_inputs:
        redacted = (without_image_names(row, model.reference, model.facts.answers) for row in result.cases)
        result = replace(result, cases=tuple(redacted))
    cases = tuple(row for row in result.cases if row.artifact is not None)
    notes = {
        "precision": str(loadable.reference.precision),
        "lowered_to": evidence.case.lowered_to and str(evidence.case.lowered_to),
        "budget": _budget_for_pairs(budget) if budget and request.with_inputs else None,
        "stateful": model.facts.stateful,
        "float64_problem": model.facts.float64_problem,
        "side_effects": effects_of(eager.checks),
    }
    launcher = Launcher([toolchain])
    if failure := more_noise.measure_in_advance(launcher, evidence, timed_only=False):
        raise UsageError(f"{PAIRS} could not be written. {failure}\nNothing was written. {failure.remedy}")
    paths = tuple(str(staged / name) for name in stamps)
    labels = (
        request.labels or evidence.case.labels,
        eager.scores.class_names if isinstance(eager.scores, Scores) else None,
    )
    job = PackJob(loadable, str(staged / PAIRS), paths, request.with_inputs, _is_lossy(cases[0]), notes, *labels)
    packed = _require_success(launcher.ask(loadable, job, Packed), f"{PAIRS} could not be written")
    for name, data in {PREPROCESSING: packed.preprocessing, LABELS: packed.labels_of_classes}.items():
        if data is not None and name not in stamps:  # An exporter may have saved its own.
            files.write_record(staged / name, data)
    hardware = Hardware(export.instruction_sets, None) if export.instruction_sets else None
    return Shipment(
        result,
        cases,
        loadable,
        names[export.file],
        stamps,
        export.torch,
        export.hardware if FORMATS[loadable.format].compiles else hardware,
        packed,
        files.sha256(staged / PAIRS),
        native.parity_source(),
    )


def _is_lossy(case: CaseResult) -> bool:
    return any(finding.kind == Kind.LOSSY for finding in case.findings)


def _budget_for_pairs(budget: Budget) -> dict[str, float | None] | None:
    """Returns the part of the budget that pairs can check, since the validation set is not shipped."""
    part = {"min_cosine": budget.min_cosine, "min_top1": budget.min_top1}
    return part if any(part.values()) else None


def _copy(source: Path, names: Mapping[str, str], staged: Path) -> None:
    for old, new in names.items():
        (staged / new).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / old, staged / new)


def _write_and_try_code(toolchain: Toolchain, shipment: Shipment, staged: Path) -> Shipment:
    """Writes the shipped code and runs it, and records the modules that it needed."""
    loadable = shipment.loadable
    for name, text in shipped_code.render(shipment).items():
        (staged / name).write_text(text, "utf-8")
    job = LoadScriptJob(loadable.model, str(staged), shipped_code.packages_for(shipment))
    answer = toolchain.workers.call(job, LoadScriptAnswer, Imported.TORCH, environment=toolchain.loader_settings)
    loaded = _require_success(answer, f"The file is right, but fails when {LOAD_SCRIPT} loads or calls it")
    (staged / REQUIREMENTS).write_text("".join(f"{line}\n" for line in loaded.requirements), "utf-8")
    if shipment.why_no_predict_script is None:
        (staged / PREDICT_SCRIPT).write_text(shipped_code.render_predict_script(shipment), "utf-8")
        check = PredictJob(
            loadable, str(staged), _is_lossy(shipment.cases[0]), shipment.result.environment.threads or 1
        )
        _require_success(Launcher([toolchain]).ask(loadable, check, Done), f"{PREDICT_SCRIPT} gives a wrong answer")
    return replace(shipment, needs=loaded.needs)


def _require_success(answer: T | Failure, what: str) -> T:
    if isinstance(answer, Failure):
        raise UsageError(f"{what}: {answer}\nNothing was written. {answer.remedy or 'Ship another format or route.'}")
    return answer
