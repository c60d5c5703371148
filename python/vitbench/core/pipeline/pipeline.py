"""Takes cases to verdicts in three steps: prepare, observe, judge. Every command that checks a file uses it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vitbench.core.artifacts import stored_cases, user_files
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.staleness import with_staleness
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.checks.groups import against_eager
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.observing import Observer
from vitbench.core.planning.cases import Request
from vitbench.records.case import Case
from vitbench.records.evidence import Evidence, Group
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain

Ready = list[list[Evidence]]
"""The cases that are ready to launch, grouped by reference, with eager first where there is one."""


BaselineStep = Callable[[Observer, Sequence[Group], Result], Result]
"""Compares a new result with stored ones. It may have the observer take more rounds."""


@dataclass(frozen=True)
class Judged:
    result: Result
    groups: Sequence[Group]
    """The evidence behind the result."""


@dataclass(frozen=True)
class Pipeline:
    toolchain: Toolchain
    options: MeasureOptions
    progress: Progress

    def prepare_stored(self, store: ArtifactStore, selected: Sequence[Sequence[Evidence]]) -> Ready:
        """Prepares the cases of an earlier export for launch, and notes which have gone stale."""
        self.options.require_fit(cases[0].case for cases in selected)
        stored_cases.start_importing(self.toolchain, selected)
        noted = with_staleness(store, self.toolchain.workers, selected)
        return stored_cases.ready_to_launch(store, self.toolchain, noted, self.progress)

    def prepare_exported(self, store: ArtifactStore, cases: Sequence[Case]) -> Ready:
        """Prepares cases that were exported just now for launch."""
        self.options.require_fit(cases)
        selected = stored_cases.stored_evidence(store, cases)
        return stored_cases.ready_to_launch(store, self.toolchain, selected, self.progress)

    def prepare_files(self, files: Sequence[UserFile], request: Request) -> Ready:
        """Prepares files that vitbench did not make, to be checked against the model's code."""
        context = self.context_for_files(files, request)
        planned = user_files.plan_files(context, files, request)
        self.options.require_fit(case for _, case in planned)
        return user_files.ready_to_launch(context, planned)

    def context_for_files(self, files: Sequence[UserFile], request: Request) -> ExportContext:
        """Returns an export context that keeps the references for a user's files in a scratch folder."""
        user_files.refuse_unused_runtime(files, request)
        store = ArtifactStore(self.toolchain.workers.scratch() / "references")
        return ExportContext(self.toolchain, store, self.progress, machine.default_jobs())

    @property
    def observer(self) -> Observer:
        return Observer(Launcher([self.toolchain], self.options.threads), self.options, self.progress)

    def judge(
        self, ready: Ready, command: Command, baseline: BaselineStep | None = None, *, partial: bool = False
    ) -> Judged:
        return judged(self.observer, ready, command, baseline, partial=partial)


def judged(
    observer: Observer,
    ready: Sequence[Sequence[Evidence]],
    command: Command,
    baseline: BaselineStep | None = None,
    *,
    partial: bool = False,
) -> Judged:
    """Compares each case with its answers and its eager, and with stored results if there is a `baseline`."""
    groups = observer.observe([against_eager(cases, observer.options.margin_percent) for cases in ready])
    result = replace(observer.result(groups, command), partial=partial)
    return Judged(result if baseline is None else baseline(observer, groups, result), groups)
