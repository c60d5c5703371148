"""What a container, a systemd unit or a batch job allows this process. It is shown all of its host's cores and memory.

A limit may stand on the process's own cgroup or on any above it, in version 1 or 2 of the kernel's interface.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN = Path("/proc/self")


def cpu_quota(process: Path = _OWN) -> float | None:
    """In cores. None where there is no quota."""
    quotas = []
    for folder in _folders(process, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def throttled_periods(process: Path = _OWN) -> int:
    """How often a quota has stopped this process's cgroup, or one above it. 0 where that is unknown."""
    return sum(_counters(folder / "cpu.stat").get("nr_throttled", 0) for folder in _folders(process, "cpu"))


def memory_left_bytes(process: Path = _OWN) -> int | None:
    """Under the tightest limit. Cached files count as used, but give way. None where no limit can be read."""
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
    """The process's own cgroup, and each above it that is mounted. Version 2 lists no controllers."""
    lines = (line.split(":", 2) for line in _text(process / "cgroup").splitlines())
    paths = {name: line[2] for line in lines if len(line) == 3 for name in line[1].split(",")}
    listed = controller if controller in paths else ""
    if listed not in paths:
        return ()
    own, found = PurePosixPath(paths[listed]), list[Path]()
    for root, mount in _mounts(process, listed):
        if own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
            found = max(found, [mount / part for part in (below, *below.parents)], key=len)
    return tuple(found)


def _mounts(process: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """The cgroup that each shows at its top, and where. A container's often starts at the container's own."""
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
