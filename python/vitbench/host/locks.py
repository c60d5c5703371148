"""What keeps two commands out of each other's way. The kernel frees each lock when its holder dies."""

import contextlib
import fcntl
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

# These files are only locked. Every user of a machine has them, whatever cache folder each uses, and no other
# machine does, as it would in a home folder on a network.
_TURNS, _CORES = Path("/proc/uptime"), Path("/proc/loadavg")
_POLL_SECONDS, _SILENT_TRIES = 0.05, 400


@contextlib.contextmanager
def holding(file: Path, what: object) -> Iterator[None]:
    lock = FileLock(file)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _say_waiting(what)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def turns() -> AbstractContextManager[None]:
    """Two runs would take their turns on the same cores, whatever their devices."""
    return _machine_wide(_TURNS, fcntl.LOCK_EX, lambda: None)


def cores(*, alone: bool, raise_if_stopped: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
    """Sweeps on one machine compile side by side, and time alone."""
    return _machine_wide(_CORES, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, raise_if_stopped)


@contextlib.contextmanager
def _machine_wide(file: Path, mode: int, raise_if_stopped: Callable[[], None]) -> Iterator[None]:
    """It polls, because Ctrl-C cannot wake a thread that sleeps in flock."""
    with file.open("rb") as held:
        for tries in itertools.count():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(held, mode | fcntl.LOCK_NB)
                break
            if tries == _SILENT_TRIES:
                _say_waiting("this machine's cores")
            raise_if_stopped()
            time.sleep(_POLL_SECONDS)
        yield


def _say_waiting(what: object) -> None:
    logging.getLogger("vitbench").warning("Waiting for another vitbench command, which is using %s.", what)
