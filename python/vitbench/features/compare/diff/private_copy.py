"""Gives one side of `diff` the working tree's files in a way that cannot change them."""

import contextlib
import ctypes
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from vitbench.records.checkout import LANDLOCK_CREATE_RULESET

_MOST_BYTES_COPIED, _MOST_FILES_OF_A_COPIED_FOLDER = 2 << 30, 1000
_ASK_FOR_THE_VERSION, _FIRST_VERSION_TO_FORBID_TRUNCATING = 1, 3


def can_forbid_writes() -> bool:
    """Whether this kernel has Landlock, as Linux does from 6.2 on unless it was turned off."""
    version = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, 0, _ASK_FOR_THE_VERSION)
    return bool(version >= _FIRST_VERSION_TO_FORBID_TRUNCATING)


@dataclass
class PrivateCopy:
    """One side's copy of the files, which it may write to. A file or folder that is too large is linked, read-only."""

    folder: Path
    """The copy's root. Each path is mirrored below it with all its parents, so that no relative path leads out."""
    may_link: bool
    """Whether the side's jobs can be kept from writing through a link. Otherwise all is copied, however large."""
    linked: list[Path] = field(default_factory=list)

    def place_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(path.anchor)

    def add(self, paths: Iterable[Path], *, only_read: bool = False) -> None:
        """Copies the paths, smallest first, and links those that do not fit. What is already there stays as it is."""
        lacking = [missing for path in paths for missing in self._missing_paths(path)]
        room = 0 if only_read else min(_MOST_BYTES_COPIED, shutil.disk_usage(self.folder).free // 10)
        for size, path in sorted((self._bytes_in(path), path) for path in lacking):
            (place := self.place_of(path)).parent.mkdir(parents=True, exist_ok=True)
            if self.may_link and size > room:
                place.symlink_to(path)
                self.linked.append(path.resolve())
            elif not (path / "pyvenv.cfg").exists():  # Python finds an environment where it is.
                room -= size
                self._copy(path)

    def _missing_paths(self, path: Path) -> Iterator[Path]:
        """Yields the files and whole folders at or below `path` that the copy does not have yet."""
        place = self.place_of(path)
        inside = (above for above in place.parents if above.is_relative_to(self.folder))
        if not self._is_wanted(path) or any(above.is_symlink() or above.is_file() for above in inside):
            return
        if not place.is_symlink() and not place.exists():
            yield path
        elif place.is_dir() and not place.is_symlink() and path.is_dir():
            yield from (missing for inner in path.iterdir() for missing in self._missing_paths(inner))

    def _is_wanted(self, path: Path) -> bool:
        """Rejects bytecode, which may be the other side's, and links to a parent folder, which would never end."""
        if path.name == "__pycache__" or path.suffix == ".pyc" or path == self.folder.parent:
            return False
        return path.exists() and not (path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()))

    def _walk(self, path: Path) -> Iterator[Path]:
        yield path
        with contextlib.suppress(PermissionError):
            for inner in filter(self._is_wanted, path.iterdir() if path.is_dir() else ()):
                yield from self._walk(inner)

    def _bytes_in(self, path: Path) -> int:
        """Returns the total size. A folder with too many files counts as larger than the limit for copying."""
        entries = list(islice(self._walk(path), _MOST_FILES_OF_A_COPIED_FOLDER + 1))
        is_crowded = len(entries) > _MOST_FILES_OF_A_COPIED_FOLDER
        return _MOST_BYTES_COPIED + 1 if is_crowded else sum(entry.stat().st_size for entry in entries)

    def _copy(self, path: Path) -> None:
        for entry in self._walk(path):
            with contextlib.suppress(PermissionError):  # A side could not read it either.
                if entry.is_dir():
                    self.place_of(entry).mkdir(exist_ok=True)
                elif entry.is_file():
                    shutil.copy2(entry, self.place_of(entry))
