"""Locks that keep commands from disturbing each other. The kernel frees each lock when its holder dies."""

import contextlib
import fcntl
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from vitbench.records.job import GpuUse

# These files serve only as locks. All users of a machine share them, whatever their cache folders, and other
# machines do not, as they would with a file in a network home folder.
_TIMING_LOCK, _CORES_LOCK = Path("/proc/uptime"), Path("/proc/loadavg")
_GPU_LOCKS = Path("/dev/shm")
_POLL_SECONDS, _SILENT_TRIES = 0.05, 400


@contextlib.contextmanager
def holding(file: Path, what: object) -> Iterator[None]:
    """Holds a file lock, and says that it is waiting for `what` if that takes over a second."""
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
    """Returns the machine-wide timing lock. Two runs would be timed on the same cores, whatever their devices."""
    return _machine_lock(_TIMING_LOCK, fcntl.LOCK_EX, lambda: None)


def cores(*, alone: bool, raise_if_stopped: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
    """Returns the lock on the CPU cores, which sweeps share while they compile and hold `alone` while they time."""
    return _machine_lock(_CORES_LOCK, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, raise_if_stopped)


@dataclass(frozen=True)
class GpuLock:
    """Keeps other work off a card while something on it is timed, in this command and in any other."""

    uuid: str
    one_process: bool = False
    """The card is in exclusive-process mode, and refuses a second process."""
    raise_if_stopped: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def held_for(self, use: GpuUse) -> Iterator[None]:
        """Locks the GPU for one job. Compiles mostly use the CPU, so they block each other only in `tuning`."""
        alone = use is GpuUse.TIMING or self.one_process
        with (
            self._lock("jobs", fcntl.LOCK_EX if alone else fcntl.LOCK_SH),
            contextlib.nullcontext() if use is GpuUse.COMPILING else self._lock("kernels", fcntl.LOCK_SH),
        ):
            yield

    def tuning(self) -> AbstractContextManager[None]:
        """Returns the exclusive lock that a compile holds while it times kernels."""
        return self._lock("kernels", fcntl.LOCK_EX)

    def _lock(self, name: str, mode: int) -> AbstractContextManager[None]:
        # It locks a folder, which every user may read. In /dev/shm, O_CREAT on another user's file is refused.
        folder = _GPU_LOCKS / f"vitbench-{self.uuid}-{name}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)
        return _machine_lock(folder, mode, self.raise_if_stopped, "the GPU")


@contextlib.contextmanager
def _machine_lock(
    path: Path, mode: int, raise_if_stopped: Callable[[], None], what: str = "this machine's cores"
) -> Iterator[None]:
    """Holds an flock on the path. It polls, because Ctrl-C cannot wake a thread that sleeps in flock."""
    fd = os.open(path, os.O_RDONLY)
    try:
        for tries in itertools.count():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(fd, mode | fcntl.LOCK_NB)
                break
            if tries == _SILENT_TRIES:
                _say_waiting(what)
            raise_if_stopped()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(fd)


def _say_waiting(what: object) -> None:
    logging.getLogger("vitbench").warning("Waiting for another vitbench command or job, which is using %s.", what)
