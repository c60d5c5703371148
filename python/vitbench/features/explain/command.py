"""`vitbench explain`: explains a case in an artifacts folder, or a user's file."""

import contextlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from vitbench.core.artifacts import stored_cases
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.pipeline import Judged, Pipeline
from vitbench.core.planning.cases import Request
from vitbench.features.explain import location
from vitbench.features.explain.locating import located, ranked
from vitbench.features.explain.profiling import profiled
from vitbench.features.explain.records import Explanation
from vitbench.features.explain.repro import write_repro
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.result import CaseResult, Command
from vitbench.records.user_file import UserFile
from vitbench.records.words import RIGHT_VERDICTS, Verdict
from vitbench.system.progress import Progress
from vitbench.system.toolchain import open_toolchain


@dataclass(frozen=True)
class ExplainOptions:
    measure: MeasureOptions
    timeout_seconds: float
    trace: Path | None = None
    repro: Path | None = None


Explained = tuple[Explanation, str | None]
"""An explanation, and the message about the `--repro` script if one was asked for."""


def explain_case(store: ArtifactStore, text: str, options: ExplainOptions, progress: Progress) -> Explained:
    """Checks the cases that match `text`, and explains the worst. If all of them are right, it times them first."""
    with contextlib.ExitStack() as stack:
        try:
            plan = stack.enter_context(store.reading())
            selected = stored_cases.select(store, plan, text=text)
        except UsageError:
            if Path(text).is_file():
                raise UsageError(f"{text} is a file. Give --model: what it was exported from.") from None
            raise
        toolchain = stack.enter_context(open_toolchain(sys.executable, options.timeout_seconds, store.workdir(plan)))
        pipeline = Pipeline(toolchain, options.measure, progress)
        ready = pipeline.prepare_stored(store, selected)
        untimed = replace(pipeline, options=replace(options.measure, parity_only=True))
        explanation, evidence = _worst(untimed.judge(ready, Command.RUN), text)
        if explanation.case.verdict in RIGHT_VERDICTS and not options.measure.parity_only:
            explanation, evidence = _worst(pipeline.judge(ready, Command.RUN), text)
        in_store = store.case_folder(evidence.case).relative_to(store.folder)
        default_trace = store.shown / in_store / "trace.json" if evidence.artifact else None
        return _investigate(pipeline, explanation, evidence, options.trace or default_trace, options.repro)


def explain_file(file: UserFile, request: Request, options: ExplainOptions, progress: Progress) -> Explained:
    with open_toolchain(sys.executable, options.timeout_seconds) as toolchain:
        pipeline = Pipeline(toolchain, options.measure, progress)
        explanation, evidence = _worst(pipeline.judge(pipeline.prepare_files([file], request), Command.RUN), None)
        return _investigate(pipeline, explanation, evidence, options.trace, options.repro)


def _worst(judged: Judged, text: str | None) -> tuple[Explanation, Evidence]:
    """Picks the worst of the cases that match `text`, or of all the files if `text` is None."""
    result, groups = judged.result, judged.groups
    if text is None:
        rows = [row for row in result.cases if row.artifact is not None]
    else:
        rows = [row for row in result.cases if text.strip().lower() in row.id.lower()]
        rows = [row for row in rows if row.id == text.strip()] or rows
        if len(broken := [row for row in rows if row.verdict is Verdict.BROKEN]) > 1:
            raise UsageError("Several broken cases match. Name one:" + "".join(f"\n  {row.id}" for row in broken))
    row = min(rows, key=_worst_first_key)
    explanation = Explanation(result.schema, row.id, None, location.of_verdict(row), (), row, result.environment)
    return explanation, next(group.cases[row.id] for group in groups if row.id in group.cases)


def _worst_first_key(row: CaseResult) -> tuple[object, ...]:
    """Sorts broken cases first, then unjudged, slow and right ones. Ties go to a file, then to the slowest."""
    right, speedup = row.verdict in RIGHT_VERDICTS, (row.latency and row.latency.speedup) or 0
    return row.verdict is not Verdict.BROKEN, right, row.verdict is Verdict.OK, right and not row.artifact, speedup


def _investigate(
    pipeline: Pipeline, explanation: Explanation, evidence: Evidence, trace: Path | None, script: Path | None
) -> Explained:
    """Locates a broken file's fault or profiles a timed one, ranks lossy layers, and writes the script if asked."""
    launcher, progress, loadable = pipeline.observer.launcher, pipeline.progress, evidence.loadable
    kinds = {finding.kind for finding in explanation.case.findings if finding.waiver and not finding.waived}
    is_right = explanation.case.verdict in RIGHT_VERDICTS or kinds == {Kind.INCONCLUSIVE}
    if loadable is not None and is_right and not evidence.case.is_eager:
        explanation = profiled(pipeline, explanation, evidence, trace)
    if loadable is not None and loadable.file is not None:
        if explanation.case.verdict is Verdict.BROKEN:
            explanation = located(launcher, explanation, evidence, progress)
        explanation = ranked(launcher, explanation, evidence, progress)
    return explanation, write_repro(launcher.toolchains[0], evidence, explanation, script, progress) if script else None
