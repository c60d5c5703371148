"""What the steps of an export share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from vitbench.exporting.store import ArtifactStore
from vitbench.measuring.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.system import machine
from vitbench.system.parallel import in_parallel
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ExportContext:
    toolchain: Toolchain
    store: ArtifactStore
    progress: Progress
    jobs: int
    force: bool = False
    unattended: bool = False
    """A model that cannot be asked for then costs its own cases, and does not end the command."""

    def side_by_side(
        self, job: Callable[[T], R], items: Sequence[T], failure_of: Callable[[R], Failure | None]
    ) -> list[R]:
        """Jobs that ran out of memory beside others get another try, alone."""
        done = in_parallel(job, items, self.jobs, stop=self.toolchain.workers.stop)
        starved = [
            index for index, each in enumerate(done) if (failure := failure_of(each)) and failure.cause is Cause.MEMORY
        ]
        if starved and min(self.jobs, len(items)) > 1:
            self.progress.phase("Trying again, one at a time, what ran out of memory", len(starved))
            for index in starved:
                done[index] = job(items[index])
        return done

    def threads_each(self, jobs: int) -> int:
        return max(1, machine.threads_for_jobs() // max(1, min(self.jobs, jobs)))

    @property
    def launcher(self) -> Launcher:
        return Launcher([self.toolchain])
