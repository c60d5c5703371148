"""`explain --repro`: gathers what goes into the script, and tries the script before it is handed over."""

import ast
import contextlib
import dataclasses
import shutil
from pathlib import Path

from vitbench.core.checks import verdicts
from vitbench.core.parity.standard import WithinBudget, standard_of
from vitbench.features.explain.records import Explanation, Repro
from vitbench.features.explain.repro_script import render
from vitbench.records import secrets
from vitbench.records.answers import Varies
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.launch import Check, Stage
from vitbench.records.manifest import STATE_FILE, WEIGHTS_FILE
from vitbench.records.user_file import DEFAULT_CALLING
from vitbench.records.words import Verdict, Weights
from vitbench.system import files
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain

_FIRST_CALLS, _CALLS_FOR_A_LATE_FAULT = 3, 2000
_MAY_COME_LATE = (Kind.WRONG_OUTPUT, Kind.CALL_FAILED, Kind.CRASHED)


def write_repro(
    toolchain: Toolchain, evidence: Evidence, explanation: Explanation, script: Path, progress: Progress
) -> str:
    """Writes the script, and returns a message for the user. A script that misses the fault is rewritten to say so."""
    verdict = explanation.case.verdict
    if verdict not in (Verdict.BROKEN, Verdict.SLOW, Verdict.OK) or not (evidence.export or evidence.artifact):
        return "No script was written, for there is no export to repeat."
    repro = _gather(toolchain, evidence, explanation, script)
    files.write_whole(script, render(repro).encode())
    repeats = f"`python {script}` repeats {'the export and ' if repro.file is None else ''}the check without vitbench."
    if evidence.export is None and Path(repro.folder).is_dir():
        repeats += f" It reads the model's weights from {Path(repro.folder).name}, beside it."
    if verdict is not Verdict.BROKEN:
        return repeats
    progress.phase("Running the script, to see that it shows the fault", 1)
    with progress.step(str(script)):
        code, last_line = _run_script(toolchain, render(repro), repro.reference.model.kwargs)
    if code == 1:
        return f"{repeats}\nIt was run, and fails: {last_line}"
    files.write_whole(script, render(dataclasses.replace(repro, misses_the_fault=True)).encode())
    return (
        f"{repeats}\nIt was run, and cannot show this fault{f': {last_line}' if code != 0 else '.'} It never says ok."
    )


def _run_script(toolchain: Toolchain, text: str, kwargs: secrets.Kwargs) -> tuple[int | None, str]:
    """Runs the script, and returns its exit code (None after a timeout) and the last line that it printed."""
    workers = toolchain.workers
    (script := workers.scratch() / "repro.py").write_text(text, "utf-8")
    secret_variables = secrets.environment_for({key: ast.literal_eval(value) for key, value in kwargs})
    settings = {"CXX": toolchain.native.compiler.path, **secret_variables}
    with contextlib.closing(workers.start_program([workers.python, str(script)], environment=settings)) as process:
        try:
            code = process.wait(workers.deadline(process))
        except TimeoutError:
            return None, f"it had not ended after {workers.timeout_seconds:g} s."
        return code, secrets.concealed(process.output().strip().rpartition("\n")[2], kwargs)


def _gather(toolchain: Toolchain, evidence: Evidence, explanation: Explanation, script: Path) -> Repro:
    """Collects what the script needs, and copies temporary weight files into a folder beside it."""
    calling = evidence.loadable.calling if evidence.loadable else DEFAULT_CALLING
    facts, export, reference = evidence.facts, evidence.export, evidence.case.reference
    assert facts is not None
    wrong, folder = _first_wrong_check(evidence), Path(evidence.reference_folder)
    if export is None:  # The reference folder is deleted when the command ends.
        source, folder = folder, script.absolute().with_name(f"{script.stem}_data")
        builds_its_weights = facts.weights in (Weights.OWN, Weights.PRETRAINED)
        for name in () if builds_its_weights else (WEIGHTS_FILE, STATE_FILE):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            if (source / name).exists():
                shutil.copyfile(source / name, folder / name)
    if calling.weights is not None:  # These weights are temporary too.
        weights_copy = script.absolute().with_name(f"{script.stem}_data") / "given.pt"
        weights_copy.parent.mkdir(parents=True, exist_ok=True)
        calling = dataclasses.replace(calling, weights=str(shutil.copyfile(calling.weights, weights_copy)))
    file = str(Path(str(evidence.artifact)).absolute()) if export is None else None
    if evidence.made_with and evidence.loadable:  # The script lacks the images needed to export it again.
        file = evidence.loadable.file
    return Repro(
        explanation,
        reference,
        facts,
        format=evidence.file_format,
        route=None if export is None else export.route or export.attempts[0].route,
        file=file,
        calling=calling,
        workdir=str(toolchain.workers.workdir),
        folder=str(folder),
        probe=wrong.probe if wrong else 0,
        stored_probes=_stored_probes(evidence),
        calls=1 if facts.stateful else _call_count(evidence, explanation),
        exported_from=evidence.case.exported_from,
        is_lossy=isinstance(standard_of(evidence), WithinBudget),
        exporter=evidence.case.target.exporter,
    )


def _first_wrong_check(evidence: Evidence) -> Check | None:
    return next(iter(verdicts.wrong_checks(evidence)), None)


def _stored_probes(evidence: Evidence) -> tuple[int, ...]:
    """Returns the wrong probes that the script must read from the store, or none if every drawn probe is wrong.

    Probes are never copied, because one may hold the user's images.
    """
    stored = evidence.reference.facts.answers.probes if evidence.export and evidence.reference.facts else ()
    wrong = {check.probe for check in verdicts.wrong_checks(evidence) if check.probe < len(stored)}
    drawn = {index for index, probe in enumerate(stored) if probe.varies is Varies.DRAWN}
    return () if drawn <= wrong else tuple(sorted(wrong))


def _call_count(evidence: Evidence, explanation: Explanation) -> int:
    """Returns how many calls the script makes: a few, or thousands if the fault showed late."""
    if explanation.case.verdict is not Verdict.BROKEN or not evidence.launches:
        return _FIRST_CALLS
    launch, wrong = evidence.launches[0], _first_wrong_check(evidence)
    if wrong is None:
        fails_at_once = launch.failure is not None and launch.stage in (Stage.LOAD, Stage.FIRST_CALLS)
        is_late = any(finding.kind in _MAY_COME_LATE for finding in explanation.case.findings) and not fails_at_once
    else:
        is_late = wrong.stage not in (Stage.FIRST_CALLS, Stage.OTHER_SHAPES)
    call_counts = ((run.warm_up_calls or 0) + sum(check.calls for check in run.checks) for run in evidence.launches)
    return max(_CALLS_FOR_A_LATE_FAULT, *call_counts) if is_late else _FIRST_CALLS
