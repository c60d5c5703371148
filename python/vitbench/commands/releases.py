"""`vitbench releases`: each torch exports its own artifacts, and all take turns in the same rounds."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from vitbench.commands.export import export
from vitbench.commands.observing import Observer
from vitbench.commands.pipeline import Pipeline
from vitbench.exporting.context import ExportContext
from vitbench.exporting.store import ArtifactStore
from vitbench.judging.groups import across_releases, speeds_of
from vitbench.judging.rows import rows_of
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.planning import catalogue
from vitbench.planning.cases import Request, plan_cases
from vitbench.records.case import Case
from vitbench.records.evidence import Evidence, Group
from vitbench.records.result import RESULT_SCHEMA, Command, Release, Result
from vitbench.system import machine
from vitbench.system.environments import Environments, Torch, libraries_here
from vitbench.system.indexes import Channel
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain, open_toolchain
from vitbench.system.uv import Uv
from vitbench.system.workers import Workers
from vitbench.trends import incomplete, results
from vitbench.trends.releases import changes_across, unlike_builds


@dataclass(frozen=True)
class ExportedRelease:
    """A torch that has made its exports."""

    torch: Torch
    toolchain: Toolchain
    store: ArtifactStore
    cases: Sequence[Case]


@dataclass(frozen=True)
class ReleaseComparer:
    environments: Environments
    request: Request
    options: MeasureOptions
    timeout_seconds: float
    progress: Progress

    @contextlib.contextmanager
    def exported(self, torches: Sequence[Torch]) -> Iterator[list[ExportedRelease]]:
        with contextlib.ExitStack() as stack:
            pythons = self._install(torches)
            toolchains = [stack.enter_context(open_toolchain(python, self.timeout_seconds)) for python in pythons]
            plans = [plan_cases(self.request, toolchain.resolve) for toolchain in toolchains]
            self.options.require_fit(plans[0])
            yield [self._export(*each) for each in zip(torches, toolchains, plans, strict=True)]

    def compare(self, releases: Sequence[ExportedRelease], *, timed: bool = True) -> Result:
        launcher = Launcher([each.toolchain for each in releases], self.options.threads)
        observer, groups = Observer(launcher, self.options, self.progress), self._groups(releases)
        groups = observer.observe(groups) if timed else observer.check(groups)

        rows, speeds = rows_of(groups), speeds_of(groups)
        cases = [each for group in groups for each in group.cases.values()]
        by_pair = {(comparison.key, comparison.baseline): speed for comparison, speed in speeds.items()}
        columns, against_first = [], []
        for index in range(len(releases)):
            own = [each for each in cases if each.release == index]
            against_first.append(
                {each.id: by_pair[each.key, each.id] for each in own if (each.key, each.id) in by_pair}
            )
            devices = {each.case.reference.device for each in own}
            environment = launcher.environment(devices, self.options.cuda_graphs, index)
            ratios = {id: speed.ratio for id, speed in against_first[index].items()}
            columns.append(Release(_label(index, releases), environment, tuple(rows[each.key] for each in own), ratios))
        changes, last = tuple(changes_across(columns, against_first)), columns[-1]
        return Result(
            RESULT_SCHEMA,
            results.now(),
            last.environment,
            last.cases,
            Command.RELEASES,
            changes=changes,
            notes=(
                *(note for each in releases for note in self.environments.notes_on(each.torch)),
                *unlike_builds(columns),
            ),
            releases=tuple(columns),
        )

    def _install(self, torches: Sequence[Torch]) -> list[str]:
        """All of them first, so that a release which does not exist is refused before any export."""
        self.progress.phase("Installing each torch, or finding it in the cache", len(torches))
        pythons = []
        for torch in torches:
            with self.progress.step(f"torch {torch}"):
                pythons.append(self.environments.python_of(torch))
        return pythons

    def _export(self, torch: Torch, toolchain: Toolchain, plan: Sequence[Case]) -> ExportedRelease:
        store = ArtifactStore(toolchain.workers.scratch() / "artifacts")
        exports = export(ExportContext(toolchain, store, self.progress, machine.default_jobs(spare=1)), plan)
        return ExportedRelease(torch, toolchain, store, [exported.case for exported in exports])

    def _groups(self, releases: Sequence[ExportedRelease]) -> list[Group]:
        """One for each reference, with its cases under every release."""
        by_reference: dict[str, list[list[Evidence]]] = {}
        for index, release in enumerate(releases):
            pipeline = Pipeline(release.toolchain, self.options, self.progress)
            for cases in pipeline.prepare_exported(release.store, release.cases):
                by_reference.setdefault(cases[0].id, []).append([each.in_release(index) for each in cases])
        return [across_releases(own, self.options.margin_percent) for own in by_reference.values()]


@contextlib.contextmanager
def open_comparer(
    torches: Sequence[Torch], request: Request, options: MeasureOptions, timeout_seconds: float, progress: Progress
) -> Iterator[ReleaseComparer]:
    """A missing compiler or a mistyped model is told before gigabytes are downloaded."""
    machine.compiler()
    with (
        contextlib.closing(Workers(sys.executable, timeout_seconds)) as workers,
        contextlib.closing(Environments(Uv(workers), workers.scratch(), libraries_here())) as environments,
    ):
        if any(torch.channel is not Channel.LOCAL for torch in torches):  # Those get the libraries that are here.
            catalogue.expand(request, workers)
        yield ReleaseComparer(environments, request, options, timeout_seconds, progress)


def compare_releases(comparer: ReleaseComparer, torches: Sequence[Torch]) -> Result:
    with comparer.exported(torches) as releases:
        return incomplete.across_releases(comparer.compare(releases))


def _label(index: int, releases: Sequence[ExportedRelease]) -> str:
    versions = [Version(each.toolchain.installation.torch).public for each in releases]
    label = versions[index] + (" (test)" if releases[index].torch.channel is Channel.TEST else "")
    return f"{label} #{index + 1}" if versions.count(versions[index]) > 1 else label
