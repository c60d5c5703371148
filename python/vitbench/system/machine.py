"""The CPU, the memory and the compiler."""

import contextlib
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from vitbench.records.errors import UsageError
from vitbench.system import cgroups

JOB_BYTES = 4 << 30
_TASK_CORES, _TASK_BYTES = "VITBENCH_TASK_CORES", "VITBENCH_TASK_BYTES"
# Those that -march=native lets a compiler use. The rest change with microcode and hypervisors.
_INSTRUCTION_SETS = re.compile(r"sse.*|ssse3|avx.*|amx.*|fma|f16c|bmi\d|gfni|asimd.*|sve.*|bf16|i8mm")


@dataclass(frozen=True)
class Compiler:
    path: str
    version: str


def cores() -> list[int]:
    """Those that this process may run on. A quota may not let it keep them all busy."""
    return sorted(os.sched_getaffinity(0))


def cores_allowed() -> int:
    """How many can be busy at once, under a container's quota."""
    quota = cgroups.cpu_quota()
    return len(cores()) if quota is None else min(len(cores()), math.ceil(quota))


def cores_for_jobs() -> int:
    """Those that this process may use, or the fewer that a cluster has given this task."""
    return min(cores_allowed(), int(os.environ.get(_TASK_CORES) or sys.maxsize))


def threads_for_jobs() -> int:
    """For all of them together: one a core, or the fewer that OMP_NUM_THREADS asks for."""
    asked = os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(cores_for_jobs(), int(asked) or 1) if asked.isdecimal() else cores_for_jobs()


def default_jobs(spare: int = 0) -> int:
    """One a core, and any spare ones, as memory allows."""
    return max(1, min(cores_for_jobs() + spare, free_bytes() // JOB_BYTES))


def free_bytes() -> int:
    """On the machine, in a container, or in a cluster task's share."""
    limits = (psutil.virtual_memory().available, cgroups.memory_left_bytes(), os.environ.get(_TASK_BYTES) or None)
    return min(int(limit) for limit in limits if limit is not None)


def share_settings(task_cores: int, task_bytes: int) -> dict[str, str]:
    """The environment under which a process sizes its jobs by that share of the machine. 0 bytes set no limit."""
    return {_TASK_CORES: str(task_cores), _TASK_BYTES: str(task_bytes or "")}


def peak_resident_bytes(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return None


def _cpu_info(*keys: str) -> str | None:
    with Path("/proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.partition(":")[0].strip() in keys), None)


def cpu_name() -> str:
    return _cpu_info("model name") or platform.machine()


def cpu_features() -> tuple[str, ...]:
    flags = (_cpu_info("flags", "Features") or "").split()
    return (platform.machine(), *sorted(filter(_INSTRUCTION_SETS.fullmatch, flags)))


def compiler() -> Compiler:
    named = os.environ.get("CXX")
    path = next(filter(None, map(shutil.which, [named] if named else ["g++", "c++", "clang++"])), None)
    remedy = "Install g++ 11 or later (on Debian and Ubuntu: apt-get install g++), or set CXX to a C++20 compiler."
    if path is None:
        raise UsageError(f"There is no C++ compiler{f' at CXX={named}' if named else ' on PATH'}. {remedy}")
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    if said.returncode != 0 or not said.stdout:
        raise UsageError(f"The C++ compiler {path} does not run. {remedy}")
    return Compiler(path, said.stdout.splitlines()[0])


def commit(folder: Path) -> str | None:
    """Of the user's repository."""
    if shutil.which("git") is None:
        return None
    said = subprocess.run(
        ["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=folder, capture_output=True, text=True, check=False
    )
    return said.stdout.strip() or None
