"""Asks the kernel's scheduler which cores are idle, and how long a process has waited for one."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

_WATCHED_SECONDS = 0.05
_IDLE_PERCENT = 25  # One tick of the kernel's clock in that time.


def quiet_cores(count: int, cores: Sequence[int]) -> list[int]:
    """Picks the `count` idlest cores, preferring idle siblings. Ties go to the last, as interrupts favour the first."""
    if count >= len(cores):
        return list(cores)
    loads = psutil.cpu_percent(_WATCHED_SECONDS, percpu=True)
    busy = {core: load for core, load in enumerate(loads) if load > _IDLE_PERCENT}

    def load_on(core: int) -> tuple[float, float]:
        return busy.get(core, 0), max(
            (load for other, load in busy.items() if _siblings(other) == _siblings(core)), default=0
        )

    return sorted(sorted(cores, key=lambda core: (load_on(core), -core))[:count])


def _siblings(core: int) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
    return str(core)


def threads_of(pid: int) -> list[int]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return [int(thread) for thread in os.listdir(f"/proc/{pid}/task")]
    return []


def waited_seconds(pid: int) -> float:
    """Returns how long the process's main thread has waited for a core, or 0 if the kernel does not say."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0
