"""`explain --repro`: gathers what goes into the script, and tries the script before it is handed over."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from vitbench.flows.explain import Subject, first_wrong_check
from vitbench.flows.workshop import Workshop
from vitbench.host import files
from vitbench.judge import verdicts
from vitbench.records.evidence import Evidence
from vitbench.records.explanation import Explanation, Repro
from vitbench.records.finding import Kind
from vitbench.records.launch import Stage
from vitbench.records.manifest import PROBES_FILE, STATE_FILE, WEIGHTS_FILE, Survey
from vitbench.records.words import Verdict, Weights

_FIRST_CALLS, _CALLS_FOR_A_LATE_FAULT = 3, 2000
_MAY_COME_LATE = (Kind.WRONG_OUTPUT, Kind.CALL_FAILED, Kind.CRASHED)


def write_repro(
    shop: Workshop, subject: Subject | None, explanation: Explanation, script: Path, render: Callable[[Repro], str]
) -> str:
    """Returns what to tell the user. A script that passes a broken case is written again, to say so itself."""
    verdict = explanation.case.verdict
    if subject is None or verdict not in (Verdict.BROKEN, Verdict.SLOW, Verdict.OK) or subject.evidence.case.is_eager:
        return "No script was written, for there is no export to repeat."
    repro = _gather(shop, subject, explanation, script)
    files.write_whole(script, render(repro).encode())
    repeats = f"`python {script}` repeats {'the export and ' if repro.file is None else ''}the check without vitbench."
    if repro.file is not None:
        repeats += f" It reads {Path(repro.folder).name}, beside it."
    if verdict is not Verdict.BROKEN:
        return repeats
    shop.progress.phase("trying the script", 1)
    with shop.progress.step(str(script)):
        code, said = _try(shop, render(repro))
    if code == 1:
        return f"{repeats}\nIt was run, and fails: {said}"
    files.write_whole(script, render(dataclasses.replace(repro, misses_the_fault=True)).encode())
    return f"{repeats}\nIt was run, and cannot show this fault{f': {said}' if code != 0 else '.'} It never says ok."


def _try(shop: Workshop, text: str) -> tuple[int | None, str]:
    """Its exit code, and the last line that it printed."""
    workers = shop.toolchain.workers
    (script := workers.scratch() / "repro.py").write_text(text, "utf-8")
    settings = {"CXX": shop.toolchain.native.compiler.path}
    with contextlib.closing(workers.start_program([workers.python, str(script)], environment=settings)) as process:
        try:
            code = process.wait(workers.deadline(process))
        except TimeoutError:
            return None, f"it had not ended after {workers.timeout_seconds:g} s."
        return code, process.output().strip().rpartition("\n")[2]


def _gather(shop: Workshop, subject: Subject, explanation: Explanation, script: Path) -> Repro:
    evidence, calling = subject.evidence, subject.calling
    survey, export, reference = evidence.reference.survey, evidence.export, evidence.case.reference
    assert survey is not None
    wrong, folder = first_wrong_check(evidence), shop.store.reference_folder(reference)
    if export is None:  # The reference goes when the command ends.
        source, folder = folder, script.absolute().with_name(f"{script.stem}_data")
        folder.mkdir(parents=True, exist_ok=True)
        builds_its_weights = survey.weights in (Weights.OWN, Weights.PRETRAINED)
        for name in [PROBES_FILE, *([] if builds_its_weights else [WEIGHTS_FILE, STATE_FILE])]:
            (folder / name).unlink(missing_ok=True)
            if (source / name).exists():
                shutil.copyfile(source / name, folder / name)
        if calling.weights is not None:
            calling = dataclasses.replace(calling, weights=str(shutil.copyfile(calling.weights, folder / "given.pt")))
    seeding = (files.PACKAGE / "worker" / "models" / "seeded.py").read_text()
    return Repro(
        explanation,
        reference,
        survey,
        route=None if export is None else export.route or export.attempts[0].route,
        file=str(Path(str(evidence.artifact)).absolute()) if export is None else None,
        calling=calling,
        workdir=str(shop.toolchain.workers.workdir),
        folder=str(folder),
        probe=wrong.probe if wrong else 0,
        stored_probes=_stored_probes(evidence, survey),
        calls=1 if survey.stateful else _calls(evidence, explanation),
        seeding_source=seeding[seeding.index("import math") :],
    )


def _stored_probes(evidence: Evidence, survey: Survey) -> tuple[int, ...]:
    """A script that can draw inputs needs none for a fault that shows on every ordinary probe."""
    reference, rule = evidence.case.reference, verdicts.rule_of(evidence)
    checks = [check for launch in evidence.launches for check in launch.checks]
    wrong = {check.probe for check in checks if rule and (rule.fault(check) or rule.unequal([check]))}
    ordinary = {index for index, probe in enumerate(survey.probes) if not probe.plain}
    if evidence.export is None or reference.inputs or reference.model.submodule:
        return tuple(sorted(ordinary | wrong))
    return () if ordinary <= wrong else tuple(sorted(wrong))


def _calls(evidence: Evidence, explanation: Explanation) -> int:
    if explanation.case.verdict is not Verdict.BROKEN or not evidence.launches:
        return _FIRST_CALLS
    launch, wrong = evidence.launches[0], first_wrong_check(evidence)
    if wrong is None:
        fails_at_once = launch.failure is not None and launch.stage in (Stage.LOAD, Stage.FIRST_CALLS)
        is_late = any(finding.kind in _MAY_COME_LATE for finding in explanation.case.findings) and not fails_at_once
    else:
        is_late = wrong.stage not in (Stage.FIRST_CALLS, Stage.OTHER_SHAPES)
    made = ((each.warm_up_calls or 0) + sum(check.calls for check in each.checks) for each in evidence.launches)
    return max(_CALLS_FOR_A_LATE_FAULT, *made) if is_late else _FIRST_CALLS
