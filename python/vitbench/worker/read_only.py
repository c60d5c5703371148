"""Has the kernel keep this process, and all that it starts, from changing some files and folders.

A hook in Python would not do, because torch and most runtimes write from native code.
"""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitbench.records.checkout import LANDLOCK_CREATE_RULESET

# These are from linux/landlock.h and linux/prctl.h.
_ADD_RULE, _RESTRICT_SELF, _RULE_PATH_BENEATH, _SET_NO_NEW_PRIVILEGES = 445, 446, 1, 38
_CHANGE_A_FILE = 1 << 1 | 1 << 14
_CHANGE_A_FOLDER = _CHANGE_A_FILE | sum(1 << bit for bit in range(4, 14))


def forbid_writes(read_only: Sequence[str], writable: Sequence[str]) -> None:
    """Makes paths read-only for this process. Landlock has only allow rules, so every other path is allowed."""
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), "The working tree could not be made read-only")
        return result

    rules = checked(libc.syscall(LANDLOCK_CREATE_RULESET, struct.pack("=Q", _CHANGE_A_FOLDER), 8, 0))
    for path in [*_paths_except({Path(name) for name in read_only}, Path("/")), *map(Path, writable)]:
        with contextlib.suppress(OSError):  # It may be gone, and then stays forbidden.
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            rights = _CHANGE_A_FOLDER if stat.S_ISDIR(os.fstat(opened).st_mode) else _CHANGE_A_FILE
            libc.syscall(_ADD_RULE, rules, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
            os.close(opened)
    checked(libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    checked(libc.syscall(_RESTRICT_SELF, rules, 0))
    os.close(rules)


def _paths_except(forbidden: set[Path], folder: Path) -> Iterator[Path]:
    """Yields the paths that together cover everything under `folder` except the forbidden paths."""
    parents = {parent for path in forbidden for parent in path.parents}
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path not in forbidden:
                yield from _paths_except(forbidden, path) if path in parents else [path]
