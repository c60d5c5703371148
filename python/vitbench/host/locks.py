"""What keeps two commands out of each other's way. The kernel frees each lock when its holder dies."""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

# These files are only locked. Every user of a machine has them, whatever cache folder each uses, and no other
# machine does, as it would in a home folder on a network.
_TURNS, _CORES = Path("/proc/uptime"), Path("/proc/loadavg")


@contextlib.contextmanager
def holding(file: Path, what: object) -> Iterator[None]:
    lock = FileLock(file)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        logging.getLogger("vitbench").warning("Waiting for another vitbench command, which is using %s.", what)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def turns() -> AbstractContextManager[None]:
    """Two runs would take their turns on the same cores, whatever their devices."""
    return _machine_wide(_TURNS, fcntl.LOCK_EX)


def cores(*, alone: bool) -> AbstractContextManager[None]:
    """Sweeps on one machine compile side by side, and time alone."""
    return _machine_wide(_CORES, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)


@contextlib.contextmanager
def _machine_wide(file: Path, mode: int) -> Iterator[None]:
    with file.open("rb") as held:
        fcntl.flock(held, mode)
        yield
