"""What keeps two commands out of each other's way. The kernel frees each lock when its holder dies."""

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

# These files are only locked. Every user of a machine has them, whatever cache folder each uses, and no other
# machine does, as it would in a home folder on a network.
_TURNS, _CORES = Path("/proc/uptime"), Path("/proc/loadavg")
_GPU_LOCKS = Path("/dev/shm")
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


@dataclass(frozen=True)
class GpuLock:
    """Keeps other work off a card while something on it is timed, in this command and in any other."""

    uuid: str
    one_process: bool = False
    """The card is in exclusive-process mode, and refuses a second process."""
    raise_if_stopped: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def held_for(self, use: GpuUse) -> Iterator[None]:
        """A compile is mostly the CPU's work, so it stands in another compile's way only while it times kernels."""
        alone = use is GpuUse.TIMING or self.one_process
        with (
            self._lock("jobs", fcntl.LOCK_EX if alone else fcntl.LOCK_SH),
            contextlib.nullcontext() if use is GpuUse.COMPILING else self._lock("kernels", fcntl.LOCK_SH),
        ):
            yield

    def tuning(self) -> AbstractContextManager[None]:
        """Within a compile."""
        return self._lock("kernels", fcntl.LOCK_EX)

    def _lock(self, name: str, mode: int) -> AbstractContextManager[None]:
        # A folder, because no user may open another's file there to create it, and every user may read this.
        folder = _GPU_LOCKS / f"vitbench-{self.uuid}-{name}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o755)
        return _machine_wide(folder, mode, self.raise_if_stopped, "the GPU")


@contextlib.contextmanager
def _machine_wide(
    path: Path, mode: int, raise_if_stopped: Callable[[], None], what: str = "this machine's cores"
) -> Iterator[None]:
    """It polls, because Ctrl-C cannot wake a thread that sleeps in flock."""
    held = os.open(path, os.O_RDONLY)
    try:
        for tries in itertools.count():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(held, mode | fcntl.LOCK_NB)
                break
            if tries == _SILENT_TRIES:
                _say_waiting(what)
            raise_if_stopped()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(held)


def _say_waiting(what: object) -> None:
    logging.getLogger("vitbench").warning("Waiting for another vitbench command or job, which is using %s.", what)
