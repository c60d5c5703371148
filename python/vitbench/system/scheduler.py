"""Asks the kernel's scheduler which cores are idle, and how long a process has waited for one."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass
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


@dataclass(frozen=True)
class Usage:
    """What the threads of a process have done, in seconds. All are 0 where the kernel does not say."""

    main_ran: float
    others_ran: float
    waited: float
    """The time that any of them was ready to run while another thread had the core."""

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(*(max(0, now - then) for now, then in zip(astuple(self), astuple(earlier), strict=True)))


def usage_of(pid: int) -> Usage:
    ran, waited = {}, 0.0
    for thread in threads_of(pid):
        with contextlib.suppress(OSError):
            ran_ns, waited_ns, *_ = Path(f"/proc/{pid}/task/{thread}/schedstat").read_text().split()
            ran[thread], waited = int(ran_ns) / 1e9, waited + int(waited_ns) / 1e9
    return Usage(ran.pop(pid, 0), sum(ran.values()), waited)
