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
# The CPU flags that -march=native lets a compiler use. The others change with microcode and hypervisors.
_INSTRUCTION_SETS = re.compile(r"sse.*|ssse3|avx.*|amx.*|fma|f16c|bmi\d|gfni|asimd.*|sve.*|bf16|i8mm")


@dataclass(frozen=True)
class Compiler:
    path: str
    version: str


def cores() -> list[int]:
    """Returns the cores that this process may run on. A quota may not let it keep them all busy."""
    return sorted(os.sched_getaffinity(0))


def cores_allowed() -> int:
    """Returns how many cores can be busy at once, given any container quota."""
    quota = cgroups.cpu_quota()
    return len(cores()) if quota is None else min(len(cores()), math.ceil(quota))


def cores_for_jobs() -> int:
    """Returns how many cores this process may use, capped by what a cluster has given this task."""
    return min(cores_allowed(), int(os.environ.get(_TASK_CORES) or sys.maxsize))


def threads_for_jobs() -> int:
    """Returns the number of threads for all jobs together: one for each core, capped by OMP_NUM_THREADS."""
    requested = os.environ.get("OMP_NUM_THREADS", "").strip()
    return min(cores_for_jobs(), int(requested) or 1) if requested.isdecimal() else cores_for_jobs()


def default_jobs(spare: int = 0) -> int:
    """Returns how many jobs to run at once: one for each core plus `spare`, capped by the free memory."""
    return max(1, min(cores_for_jobs() + spare, free_bytes() // JOB_BYTES))


def free_bytes() -> int:
    """Returns the free memory: the least of the machine's, the container's and a cluster task's share."""
    limits = (psutil.virtual_memory().available, cgroups.memory_left_bytes(), os.environ.get(_TASK_BYTES) or None)
    return min(int(limit) for limit in limits if limit is not None)


def task_limit_variables(task_cores: int, task_bytes: int) -> dict[str, str]:
    """Returns the environment variables that limit a process's jobs to this share. 0 bytes means no limit."""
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
    requested = os.environ.get("CXX")
    path = next(filter(None, map(shutil.which, [requested] if requested else ["g++", "c++", "clang++"])), None)
    remedy = "Install g++ 11 or later (on Debian and Ubuntu: apt-get install g++), or set CXX to a C++20 compiler."
    if path is None:
        raise UsageError(f"There is no C++ compiler{f' at CXX={requested}' if requested else ' on PATH'}. {remedy}")
    completed = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    if completed.returncode != 0 or not completed.stdout:
        raise UsageError(f"The C++ compiler {path} does not run. {remedy}")
    return Compiler(path, completed.stdout.splitlines()[0])


def commit(folder: Path) -> str | None:
    """Returns the HEAD commit of the git repository that contains the folder, if there is one."""
    if shutil.which("git") is None:
        return None
    completed = subprocess.run(
        ["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=folder, capture_output=True, text=True, check=False
    )
    return completed.stdout.strip() or None
