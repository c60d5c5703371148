"""What the kernel's scheduler tells: which cores are quiet, and how long a process has waited for one."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

_WATCHED_SECONDS = 0.05
_STRAY_PERCENT = 25  # One tick of the kernel's clock in that time.


def quiet_cores(count: int, cores: Sequence[int]) -> list[int]:
    """Idle ones, and best those whose sibling is idle too. Interrupts favour the first, so ties go to the last."""
    if count >= len(cores):
        return list(cores)
    loads = psutil.cpu_percent(_WATCHED_SECONDS, percpu=True)
    busy = {core: load for core, load in enumerate(loads) if load > _STRAY_PERCENT}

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
    """How long its main thread has been ready to run while another had the core. 0 where the kernel does not say."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0
