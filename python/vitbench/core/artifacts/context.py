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
    """If set, a usage error in one model fails only that model's cases, and does not end the command."""

    def side_by_side(
        self, job: Callable[[T], R], items: Sequence[T], failure_of: Callable[[R], Failure | None]
    ) -> list[R]:
        """Runs the jobs in parallel, and then retries one at a time those that ran out of memory."""
        results = in_parallel(job, items, self.jobs, stop=self.toolchain.workers.stop)
        out_of_memory = [
            index
            for index, result in enumerate(results)
            if (failure := failure_of(result)) and failure.cause is Cause.MEMORY
        ]
        if out_of_memory and min(self.jobs, len(items)) > 1:
            self.progress.phase("Trying again, one at a time, what ran out of memory", len(out_of_memory))
            for index in out_of_memory:
                results[index] = job(items[index])
        return results

    def within_gpu_memory(self, devices: Iterable[str]) -> "ExportContext":
        """Returns a copy that runs no more jobs at a time than the fullest of these GPUs has memory for."""
        cards = filter(None, map(self.toolchain.cuda_device, set(devices)))
        free = [count for card in cards if (count := nvml.free_bytes(card.uuid)) is not None]
        return replace(self, jobs=max(1, min([self.jobs, *(count // machine.JOB_BYTES for count in free)])))

    def threads_each(self, jobs: int) -> int:
        return max(1, machine.threads_for_jobs() // max(1, min(self.jobs, jobs)))

    @property
    def launcher(self) -> Launcher:
        return Launcher([self.toolchain])
