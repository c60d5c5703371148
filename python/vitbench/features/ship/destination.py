"""The folder that `ship` writes to. It replaces only what an earlier `ship` wrote, and nobody has changed since."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from vitbench.records.errors import UsageError
from vitbench.system import files
from vitbench.system.scratch import Scratch

_RECORD = ".shipped.json"
_Checksums = dict[str, list[str]]
"""The checksums of each file, by name. A file has two while it is being replaced."""


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Raises unless the folder is writable, and each name is either absent or an unchanged shipped file."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"{nearest} is not a folder that you can write to. Give --to another folder.")
    written = _read_checksums(folder)
    for name in names:
        blocking = (folder / parent for parent in Path(name).parents[:-1] if _is_no_plain_folder(folder / parent))
        if (obstacle := next(blocking, None)) is None and not _is_replaceable(folder / name, written.get(name, [])):
            obstacle = folder / name
        if obstacle is not None:
            why = "has been changed since it was shipped" if name in written else "is there, and ship did not write it"
            raise UsageError(f"{obstacle} {why}. Move it away, or give --to another folder.")


def shipped_files(folder: Path) -> list[Path]:
    """Returns the files of an earlier shipment, which the next one replaces."""
    return [folder / name for name in _read_checksums(folder)]


def require_apart(folder: Path, names: Iterable[str], reports: Iterable[Path]) -> None:
    """Raises if a report would overwrite part of the shipment. It may go into the folder under another name."""
    reserved = {(folder / name).resolve() for name in [".", _RECORD, *names]}
    if clash := next((report for report in reports if report.resolve() in reserved), None):
        raise UsageError(f"{clash} is part of the shipment, and would be overwritten. Name another file.")


def put(folder: Path, staged: Path) -> list[str]:
    """Copies the staged files into `folder`, removes the rest of an earlier shipment, and returns the new names."""
    new = {name: [stamp.sha256] for name, stamp in files.stamps_below(staged).items()}
    require_free(folder, new)
    folder.mkdir(parents=True, exist_ok=True)
    old = _read_checksums(folder)
    with contextlib.closing(Scratch(folder)) as scratch:  # Copy first, so a full disk destroys no old file.
        shutil.copytree(staged, scratch.folder / "new")
        files.write_record(folder / _RECORD, {name: old.get(name, []) + new.get(name, []) for name in {**old, **new}})
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch.folder / "new" / name).replace(folder / name)
    for name in old.keys() - new.keys():
        if (folder / name).resolve().is_relative_to(folder.resolve()) and _is_replaceable(folder / name, old[name]):
            (folder / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:  # Triton would take an empty folder for a model.
                with contextlib.suppress(OSError):
                    (folder / parent).rmdir()
    files.write_record(folder / _RECORD, new)
    return list(new)


def _read_checksums(folder: Path) -> _Checksums:
    """Returns the checksums that an earlier `ship` recorded in the folder, if any."""
    record = folder / _RECORD
    checksums = files.read_record(record, _Checksums) if record.is_file() and not record.is_symlink() else None
    if checksums is None and os.path.lexists(record):
        raise UsageError(f"{record} is not as ship wrote it. Give --to another folder.")
    return checksums or {}


def _is_no_plain_folder(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _is_replaceable(file: Path, checksums: list[str]) -> bool:
    return not os.path.lexists(file) or (file.is_file() and not file.is_symlink() and files.sha256(file) in checksums)
