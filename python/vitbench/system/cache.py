"""The folders that vitbench keeps in its cache, and the locks that say which of them a running command uses.

The cache may be any folder of the user's. So an entry is recognised by its name and a marker file, and never by its
location alone.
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
_VERSION_AND_HASH = r"\d+\.\d+[\w.+-]*-[0-9a-f]{12}"
# For each kind of content: its subfolder, the pattern of entry names, and marker files of which an entry has one.
_LAYOUT = {
    Content.ENVIRONMENT: ("torch", _VERSION_AND_HASH, ("{}/" + WHOLE_ENVIRONMENT, "{}.lock")),
    Content.RUNNER: ("native", _VERSION_AND_HASH, ("{}/vitbench-runner", "{}/lock", "{}/build.log")),
    Content.COMPILER_SETUP: ("inductor", _VERSION_AND_HASH, ("{}/lock", "{}/instructions")),
    Content.SCORES: ("scores", "[0-9a-f]{24}", ("{}/scores.npz",)),
    Content.REFERENCE: ("references", "[0-9a-f]{24}", ("{}/../" + REFERENCES_MARK,)),
    Content.SWEEP: ("sweeps", "[0-9a-f]{24}", ("{}.lock", "{}/ended")),
}
_BEING_REMOVED = ".vitbench-pruned"


def entries(contents: Iterable[Content] = _LAYOUT) -> list[CacheEntry]:
    cached = []
    for content in contents:
        subfolder, pattern, marks = _LAYOUT[content]
        for folder in sorted((files.cache_folder() / subfolder).glob("*")):
            marked = any(os.path.exists(mark.format(folder)) for mark in marks) or _lock_of(folder).exists()
            is_ours = re.fullmatch(pattern + re.escape(_BEING_REMOVED), folder.name) or (
                marked and re.fullmatch(pattern, folder.name)
            )
            if is_ours and folder.is_dir() and not folder.is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    cached.append(measure_entry(content, folder))
    return cached


def environment_of(python: str) -> list[Path]:
    """Returns the cached torch environment that contains this interpreter, as a list of one folder or none."""
    folder = Path(python).parent.resolve().parent
    return [folder] if (folder / WHOLE_ENVIRONMENT).exists() else []


@contextlib.contextmanager
def using(*folders: Path) -> Iterator[None]:
    """Holds shared locks so that no command removes these cache folders. They need not exist yet."""
    with contextlib.ExitStack() as stack:
        for folder in folders:
            with contextlib.suppress(OSError):  # A cache that cannot be written can still be read.
                os.utime(stack.enter_context(_locked(_lock_of(folder), fcntl.LOCK_SH)))
        yield


def is_in_use(entry: CacheEntry) -> bool:
    try:
        with _exclusively_locked(entry, create=False):
            return False
    except BlockingIOError:
        return True


def remove(entry: CacheEntry) -> bool:
    """Removes the entry, or returns False if it is in use.

    The folder is renamed first, so that no command mistakes a half-removed one for a complete entry.
    """
    folder = entry.folder
    renamed = folder.with_name(folder.name.removesuffix(_BEING_REMOVED) + _BEING_REMOVED)
    try:
        with _exclusively_locked(entry, create=True):
            if folder != renamed and folder.exists():
                shutil.rmtree(renamed, ignore_errors=True)
                folder.rename(renamed)
            if entry.content is Content.ENVIRONMENT:
                Path(f"{folder}.lock").unlink(missing_ok=True)
            _lock_of(folder).unlink()
    except BlockingIOError:
        return False
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(renamed)
    return True


@contextlib.contextmanager
def _exclusively_locked(entry: CacheEntry, *, create: bool) -> Iterator[None]:
    """Takes all of the entry's locks. Raises BlockingIOError if a command, a build or a user's process uses it."""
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
    """Holds an flock on the file. It is deleted with its entry, so after a wait it may have to be created again."""
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            fd = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            fd = os.open(file, os.O_RDONLY)
        try:
            fcntl.flock(fd, mode)
            if os.fstat(fd).st_nlink:
                yield fd
                return
        finally:
            os.close(fd)


def measure_entry(content: Content, folder: Path) -> CacheEntry:
    """Measures a cache folder: its size, its hard-linked bytes, and the days since it was last used."""
    size = linked = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                size, linked = size + status.st_size, linked + status.st_size * (status.st_nlink > 1)
    used = max(path.stat().st_mtime for path in (folder, _lock_of(folder)) if path == folder or path.exists())
    return CacheEntry(content, folder, size, linked, max(0, int((time.time() - used) / 86_400)))
