"""The folders that vitbench keeps in its cache, and the locks that say which of them a running command uses.

The cache may be any folder of the user's. So an entry is known by its name and by a file of ours, and never by its
place alone.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from vitbench.records.cache import CacheEntry, Content
from vitbench.system import files

WHOLE_ENVIRONMENT = "vitbench-complete"
REFERENCES_MARK = "vitbench-references"
_BY_RELEASE = r"\d+\.\d+[\w.+-]*-[0-9a-f]{12}"
# Each kind's folder, the names in it, and files of which one lies in or beside each entry.
_LAYOUT = {
    Content.ENVIRONMENT: ("torch", _BY_RELEASE, ("{}/" + WHOLE_ENVIRONMENT, "{}.lock")),
    Content.RUNNER: ("native", _BY_RELEASE, ("{}/vitbench-runner", "{}/lock", "{}/build.log")),
    Content.COMPILER_SETUP: ("inductor", _BY_RELEASE, ("{}/lock", "{}/instructions")),
    Content.SCORES: ("scores", "[0-9a-f]{24}", ("{}/scores.npz",)),
    Content.REFERENCE: ("references", "[0-9a-f]{24}", ("{}/../" + REFERENCES_MARK,)),
    Content.SWEEP: ("sweeps", "[0-9a-f]{24}", ("{}.lock", "{}/ended")),
}
_BEING_REMOVED = ".vitbench-pruned"


def entries(contents: Iterable[Content] = Content) -> list[CacheEntry]:
    found = []
    for content in contents:
        place, name, marks = _LAYOUT[content]
        for folder in sorted((files.cache_folder() / place).glob("*")):
            marked = any(os.path.exists(mark.format(folder)) for mark in marks) or _lock_of(folder).exists()
            is_ours = re.fullmatch(name + re.escape(_BEING_REMOVED), folder.name) or (
                marked and re.fullmatch(name, folder.name)
            )
            if is_ours and folder.is_dir() and not folder.is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    found.append(_entry(content, folder))
    return found


def environment_of(python: str) -> list[Path]:
    """The entry that an interpreter lies in, if any does."""
    folder = Path(python).parent.resolve().parent
    return [folder] if (folder / WHOLE_ENVIRONMENT).exists() else []


@contextlib.contextmanager
def using(*folders: Path) -> Iterator[None]:
    """No command removes them meanwhile. They need not exist yet."""
    with contextlib.ExitStack() as stack:
        for folder in folders:
            with contextlib.suppress(OSError):  # A cache that cannot be written can still be read.
                os.utime(stack.enter_context(_locked(_lock_of(folder), fcntl.LOCK_SH)))
        yield


def is_in_use(entry: CacheEntry) -> bool:
    try:
        with _alone(entry, create=False):
            return False
    except BlockingIOError:
        return True


def remove(entry: CacheEntry) -> bool:
    """Unless it is in use. It loses its name first, so that no command takes what a kill leaves of it for whole."""
    folder = entry.folder
    doomed = folder.with_name(folder.name.removesuffix(_BEING_REMOVED) + _BEING_REMOVED)
    try:
        with _alone(entry, create=True):
            if folder != doomed and folder.exists():
                shutil.rmtree(doomed, ignore_errors=True)
                folder.rename(doomed)
            if entry.content is Content.ENVIRONMENT:
                Path(f"{folder}.lock").unlink(missing_ok=True)
            _lock_of(folder).unlink()
    except BlockingIOError:
        return False
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(doomed)
    return True


@contextlib.contextmanager
def _alone(entry: CacheEntry, *, create: bool) -> Iterator[None]:
    """Raises BlockingIOError where it is in use: by a command, by the work that fills it, or by a user's process."""
    folder = entry.folder
    if entry.content is Content.ENVIRONMENT and _has_a_process(folder):
        raise BlockingIOError
    with contextlib.ExitStack() as stack:
        for lock in (_lock_of(folder), Path(f"{folder}.lock"), folder / "lock"):
            if lock.exists() or (create and lock == _lock_of(folder)):
                stack.enter_context(_locked(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
        yield


def _has_a_process(environment: Path) -> bool:
    programs = ((process.info["cmdline"] or [""])[0] for process in psutil.process_iter(["cmdline"]))
    return str(environment / "bin") in map(os.path.dirname, programs)


def _lock_of(folder: Path) -> Path:
    return files.cache_folder() / "in-use" / f"{folder.parent.name}-{folder.name}"


@contextlib.contextmanager
def _locked(file: Path, mode: int) -> Iterator[int]:
    """A lock's file goes with its entry, so one that was waited for may have to be made anew."""
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            held = os.open(file, os.O_RDONLY)
        try:
            fcntl.flock(held, mode)
            if os.fstat(held).st_nlink:
                yield held
                return
        finally:
            os.close(held)


def _entry(content: Content, folder: Path) -> CacheEntry:
    size = linked = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                size, linked = size + status.st_size, linked + status.st_size * (status.st_nlink > 1)
    used = max(path.stat().st_mtime for path in (folder, _lock_of(folder)) if path == folder or path.exists())
    return CacheEntry(content, folder, size, linked, max(0, int((time.time() - used) / 86_400)))
