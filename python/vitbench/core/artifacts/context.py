"""What the steps of an export share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.system import machine, nvml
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

    def within_gpu_memory(self, devices: Iterable[str]) -> "ExportContext":
        """With no more jobs at a time than the fullest of these GPUs has room for."""
        cards = filter(None, map(self.toolchain.cuda_device, set(devices)))
        free = [count for card in cards if (count := nvml.free_bytes(card.uuid)) is not None]
        return replace(self, jobs=max(1, min([self.jobs, *(count // machine.JOB_BYTES for count in free)])))

    def threads_each(self, jobs: int) -> int:
        return max(1, machine.threads_for_jobs() // max(1, min(self.jobs, jobs)))

    @property
    def launcher(self) -> Launcher:
        return Launcher([self.toolchain])
