"""The one way from cases to verdicts: prepare, observe, judge. Every command that checks a file takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitbench.commands.against_baseline import held_against_baseline
from vitbench.commands.observing import Observer
from vitbench.exporting import stand_ins, stored_cases, user_files
from vitbench.exporting.context import ExportContext
from vitbench.exporting.staleness import with_staleness
from vitbench.exporting.store import ArtifactStore
from vitbench.judging.groups import against_eager
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.cases import Request
from vitbench.records.case import Case, Source
from vitbench.records.evidence import Evidence, Group
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain
from vitbench.trends.baseline import StoredNights

Ready = list[list[Evidence]]
"""By reference, with eager first where there is one."""

_WITH_NO_MODEL = {Source.PAIRS: stand_ins.against_pairs, Source.OLD_FILE: stand_ins.against_old_file}


@dataclass(frozen=True)
class Judged:
    result: Result
    groups: Sequence[Group]
    """The evidence behind it."""


@dataclass(frozen=True)
class Pipeline:
    toolchain: Toolchain
    options: MeasureOptions
    progress: Progress

    def prepare_stored(self, store: ArtifactStore, selected: Sequence[Sequence[Evidence]]) -> Ready:
        """Cases of an earlier export, which may have gone stale."""
        self.options.require_fit(cases[0].case for cases in selected)
        stored_cases.start_importing(self.toolchain, selected)
        noted = with_staleness(store, self.toolchain.workers, selected)
        return stored_cases.ready_to_launch(store, self.toolchain, noted, self.progress)

    def prepare_exported(self, store: ArtifactStore, cases: Sequence[Case]) -> Ready:
        """Cases that were exported just now."""
        self.options.require_fit(cases)
        selected = stored_cases.stored_evidence(store, cases)
        return stored_cases.ready_to_launch(store, self.toolchain, selected, self.progress)

    def prepare_files(self, files: Sequence[UserFile], request: Request) -> Ready:
        """Files that vitbench did not make."""
        user_files.refuse_an_idle_runtime(files, request)
        store = ArtifactStore(self.toolchain.workers.scratch() / "references")
        context = ExportContext(self.toolchain, store, self.progress, machine.default_jobs())
        if (against := _WITH_NO_MODEL.get(request.models[0].source)) is not None:
            ready = against(context, files, request)
            self.options.require_fit(cases[0].case for cases in ready)
            return ready
        planned = user_files.plan_files(context, files, request)
        self.options.require_fit(case for _, case in planned)
        return user_files.ready_to_launch(context, planned)

    @property
    def observer(self) -> Observer:
        return Observer(Launcher([self.toolchain], self.options.threads), self.options, self.progress)

    def judge(
        self, ready: Ready, command: Command, baseline: StoredNights | None = None, *, partial: bool = False
    ) -> Judged:
        return judged(self.observer, ready, command, baseline, partial=partial)


def judged(
    observer: Observer,
    ready: Sequence[Sequence[Evidence]],
    command: Command,
    baseline: StoredNights | None = None,
    *,
    partial: bool = False,
) -> Judged:
    """Holds each case against its answers and its eager, and against the stored nights where there are any."""
    groups = observer.observe([against_eager(cases, observer.options.margin_percent) for cases in ready])
    result = replace(observer.result(groups, command), partial=partial)
    return Judged(result if baseline is None else held_against_baseline(observer, groups, result, baseline), groups)
