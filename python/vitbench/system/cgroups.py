"""Reads the limits set by a container, systemd unit or batch job, where a process still sees the host's resources.

A limit may stand on the process's own cgroup or on any above it, in version 1 or 2 of the kernel's interface.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC_SELF = Path("/proc/self")


def cpu_quota(process: Path = _PROC_SELF) -> float | None:
    """Returns the tightest CPU quota in cores, or None if there is none."""
    quotas = []
    for folder in _folders(process, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def throttled_periods(process: Path = _PROC_SELF) -> int:
    """Returns how often a quota has throttled this process's cgroup or its ancestors, or 0 if that is unknown."""
    return sum(_counters(folder / "cpu.stat").get("nr_throttled", 0) for folder in _folders(process, "cpu"))


def memory_left_bytes(process: Path = _PROC_SELF) -> int | None:
    """Returns the memory left under the tightest limit, or None if there is none. Cached files count as free."""
    left = []
    for folder in _folders(process, "memory"):
        if limits := _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes"):
            counters = _counters(folder / "memory.stat")
            cached = sum(
                counters.get(f"total_{name}", counters.get(name, 0)) for name in ("active_file", "inactive_file")
            )
            used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes"))
            left.append(max(0, min(limits) - max(0, used - cached)))
    return min(left, default=None)


@functools.cache
def _folders(process: Path, controller: str) -> tuple[Path, ...]:
    """Returns the folders of the process's cgroup and its mounted ancestors. Version 2 lists no controllers."""
    lines = (line.split(":", 2) for line in _text(process / "cgroup").splitlines())
    paths = {name: line[2] for line in lines if len(line) == 3 for name in line[1].split(",")}
    listed = controller if controller in paths else ""
    if listed not in paths:
        return ()
    cgroup, folders = PurePosixPath(paths[listed]), list[Path]()
    for root, mount in _mounts(process, listed):
        if cgroup.is_relative_to(root) and ".." not in (below := cgroup.relative_to(root)).parts:
            folders = max(folders, [mount / part for part in (below, *below.parents)], key=len)
    return tuple(folders)


def _mounts(process: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """Yields (root cgroup, mount point) for the controller's mounts. In a container, the root is often its cgroup."""
    for line in _text(process / "mountinfo").splitlines():
        places, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] == ("cgroup" if controller else "cgroup2") and controller in ("", *system[-1].split(",")):
            root, mount = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text) for text in places[3:5])
            yield root, Path(mount)


def _counters(file: Path) -> dict[str, int]:
    words = _words(file)
    return {name: int(value) for name, value in zip(words[::2], words[1::2], strict=False) if value.isdecimal()}


def _numbers(folder: Path, *names: str) -> list[int]:
    return [int(word) for name in names for word in _words(folder / name) if word.isdecimal()]


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
