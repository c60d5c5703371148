"""`vitbench explain`: of a case in an artifacts folder, or of a file."""

import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitbench.commands import check
from vitbench.commands.observing import Observer
from vitbench.explaining.locating import located
from vitbench.explaining.profiling import profiled
from vitbench.explaining.repro import write_repro
from vitbench.exporting import stored_cases
from vitbench.exporting.store import ArtifactStore
from vitbench.judging import location
from vitbench.judging.groups import against_eager
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.cases import Request
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence, Group
from vitbench.records.explanation import Explanation
from vitbench.records.result import CaseResult, Command
from vitbench.records.user_file import UserFile
from vitbench.records.words import Verdict
from vitbench.system.progress import Progress
from vitbench.system.toolchain import open_toolchain

_ADVICE_TO_EXPLAIN = re.compile(r"`vitbench explain` [^.]*\. ?")


@dataclass(frozen=True)
class ExplainOptions:
    measure: MeasureOptions
    timeout_seconds: float
    trace: Path | None = None
    repro: Path | None = None


Explained = tuple[Explanation, str | None]
"""With what to tell of the script, where one was asked for."""


def explain_case(store: ArtifactStore, text: str, options: ExplainOptions, progress: Progress) -> Explained:
    """Checks the cases that the text picks. It looks into the one that is broken, or else times them all."""
    with contextlib.ExitStack() as stack:
        try:
            plan = stack.enter_context(store.reading())
            selected = stored_cases.select(store, plan, text=text)
        except UsageError:
            if Path(text).is_file():
                raise UsageError(f"{text} is a file. Give --model: what it was exported from.") from None
            raise
        options.measure.require_fit(cases[0].case for cases in selected)
        toolchain = stack.enter_context(open_toolchain(sys.executable, options.timeout_seconds, store.workdir(plan)))
        groups = [
            against_eager(each, None) for each in stored_cases.ready_to_launch(store, toolchain, selected, progress)
        ]
        observer = Observer(Launcher([toolchain], options.measure.threads), options.measure, progress)
        explanation, evidence = _worst(observer, observer.check(groups), text)
        if explanation.case.verdict is Verdict.OK and not options.measure.parity_only:
            explanation, evidence = _worst(observer, observer.observe(groups), text)
        in_store = store.case_folder(evidence.case).relative_to(store.folder)
        beside_it = store.shown / in_store / "trace.json" if evidence.artifact else None
        return _explained(observer, explanation, evidence, options.trace or beside_it, options.repro)


def explain_file(file: UserFile, request: Request, options: ExplainOptions, progress: Progress) -> Explained:
    with open_toolchain(sys.executable, options.timeout_seconds) as toolchain:
        groups = [
            against_eager(each, None) for each in check.prepare(toolchain, [file], request, options.measure, progress)
        ]
        observer = Observer(Launcher([toolchain], options.measure.threads), options.measure, progress)
        explanation, evidence = _worst(observer, observer.observe(groups), None)
        return _explained(observer, explanation, evidence, options.trace, options.repro)


def _worst(observer: Observer, groups: Sequence[Group], text: str | None) -> tuple[Explanation, Evidence]:
    """Among the cases that match the text, or with none, among the files."""
    result = observer.result(groups, Command.RUN)
    if text is None:
        rows = [row for row in result.cases if row.artifact is not None]
    else:
        rows = [row for row in result.cases if text.strip().lower() in row.id.lower()]
        rows = [row for row in rows if row.id == text.strip()] or rows
        if len(broken := [row for row in rows if row.verdict is Verdict.BROKEN]) > 1:
            raise UsageError("Several broken cases match. Name one:" + "".join(f"\n  {row.id}" for row in broken))
    row = _without_advice_to_explain(min(rows, key=_merit))
    explanation = Explanation(result.schema, row.id, None, location.of_verdict(row), (), row, result.environment)
    return explanation, next(group.cases[row.id] for group in groups if row.id in group.cases)


def _without_advice_to_explain(row: CaseResult) -> CaseResult:
    findings = (replace(each, remedy=_ADVICE_TO_EXPLAIN.sub("", each.remedy).strip()) for each in row.findings)
    return replace(row, findings=tuple(findings))


def _merit(row: CaseResult) -> tuple[object, ...]:
    right, speedup = row.verdict in (Verdict.OK, Verdict.SLOW), (row.latency and row.latency.speedup) or 0
    return row.verdict is not Verdict.BROKEN, right, row.verdict is Verdict.OK, right and not row.artifact, speedup


def _explained(
    observer: Observer, explanation: Explanation, evidence: Evidence, trace: Path | None, script: Path | None
) -> Explained:
    launcher, progress, loadable = observer.launcher, observer.progress, evidence.loadable
    if loadable is not None and loadable.file is not None:
        if explanation.case.verdict is Verdict.BROKEN:
            explanation = located(launcher, explanation, evidence, progress)
        elif explanation.case.verdict is not None and explanation.case.latency is not None:
            explanation = profiled(launcher, explanation, loadable, trace, progress)
    return explanation, write_repro(launcher.toolchains[0], evidence, explanation, script, progress) if script else None
