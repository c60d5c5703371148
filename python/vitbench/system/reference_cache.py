"""Manages the cache folder for the references of `check` and `explain`. The workers' `answer_cache.py` fills it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from vitbench.records.cache import Content
from vitbench.records.errors import UsageError
from vitbench.system import cache, files

_LIMIT_VARIABLE, _DEFAULT_LIMIT_MB = "VITBENCH_REFERENCE_CACHE_MB", 2000


@contextlib.contextmanager
def opened() -> Iterator[Path | None]:
    """Yields the cache folder, or None if it is turned off or cannot be private. On exit, trims it to its limit."""
    limit_bytes = _limit_bytes()
    folder = _private_folder() if limit_bytes else None
    try:
        yield folder
    finally:
        if folder is not None:
            with contextlib.suppress(OSError):  # Another command may be removing the same entries.
                _trim(limit_bytes)


def _limit_bytes() -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise UsageError(f"{_LIMIT_VARIABLE} is {text!r}. Set it to a whole number of megabytes, or to 0 for no cache.")
    return int(text) * 1_000_000


def _private_folder() -> Path | None:
    """Creates the folder for this user alone, or returns None. Anyone who can write there could make any file pass."""
    folder = files.cache_folder() / "references"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.getuid():
            return None
        folder.chmod(0o700)
        (folder / cache.REFERENCES_MARK).touch()
    except OSError:
        return None
    return folder


def _trim(limit_bytes: int) -> None:
    """Removes the references that have gone unused the longest."""
    total = 0
    for entry in sorted(cache.entries([Content.REFERENCE]), key=lambda entry: -entry.folder.stat().st_mtime):
        if total + entry.bytes > limit_bytes:
            cache.remove(entry)
        else:
            total += entry.bytes
