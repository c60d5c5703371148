"""`vitbench releases`: each torch exports its own artifacts, and all take turns in the same rounds."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline import catalogue
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.features.compare.releases.environments import Environments, Torch, libraries_here
from vitbench.features.compare.releases.indexes import Channel
from vitbench.features.compare.releases.uv import Uv
from vitbench.features.compare.sides.changes import cuda_mismatch_notes, with_gaps_marked
from vitbench.features.compare.sides.side_by_side import Side, compare_sides
from vitbench.records.result import Command, Result
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import open_toolchain
from vitbench.system.workers import Workers


@dataclass(frozen=True)
class ExportedRelease:
    """A torch release with its exported artifacts."""

    torch: Torch
    side: Side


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
            setups = zip(torches, toolchains, plans, strict=True)
            yield [
                ExportedRelease(torch, Side.exported(toolchain, plan, self.progress))
                for torch, toolchain, plan in setups
            ]

    def compare(self, releases: Sequence[ExportedRelease], *, timed: bool = True) -> Result:
        options = self.options if timed else replace(self.options, parity_only=True)
        labels = [_label(index, releases) for index in range(len(releases))]
        result = compare_sides([release.side for release in releases], labels, options, self.progress, Command.RELEASES)
        notes = (note for release in releases for note in self.environments.notes_on(release.torch))
        return with_gaps_marked(replace(result, notes=(*notes, *cuda_mismatch_notes(result.releases), *result.notes)))

    def _install(self, torches: Sequence[Torch]) -> list[str]:
        """Installs every torch first, so that a release which does not exist is refused before any export."""
        self.progress.phase("Installing each torch, or finding it in the cache", len(torches))
        pythons = []
        for torch in torches:
            with self.progress.step(f"torch {torch}"):
                pythons.append(self.environments.python_of(torch))
        return pythons


@contextlib.contextmanager
def open_comparer(
    torches: Sequence[Torch], request: Request, options: MeasureOptions, timeout_seconds: float, progress: Progress
) -> Iterator[ReleaseComparer]:
    """Yields a comparer. It reports a missing compiler or a mistyped model before gigabytes are downloaded."""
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
        return comparer.compare(releases)


def _label(index: int, releases: Sequence[ExportedRelease]) -> str:
    versions = [Version(release.side.toolchain.installation.torch).public for release in releases]
    label = versions[index] + (" (test)" if releases[index].torch.channel is Channel.TEST else "")
    return f"{label} #{index + 1}" if versions.count(versions[index]) > 1 else label
