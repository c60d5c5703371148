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
"""By name. While a file is being replaced, it has two."""


def require_free(folder: Path, names: Iterable[str]) -> None:
    above = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise UsageError(f"{above} is not a folder that you can write to. Give --to another folder.")
    written = _written(folder)
    for name in names:
        blocking = (folder / each for each in Path(name).parents[:-1] if _is_no_plain_folder(folder / each))
        if (taken := next(blocking, None)) is None and not _is_free(folder / name, written.get(name, [])):
            taken = folder / name
        if taken is not None:
            why = "has been changed since it was shipped" if name in written else "is there, and ship did not write it"
            raise UsageError(f"{taken} {why}. Move it away, or give --to another folder.")


def shipped_files(folder: Path) -> list[Path]:
    """Those of an earlier shipment, which the next one replaces."""
    return [folder / name for name in _written(folder)]


def require_apart(folder: Path, names: Iterable[str], reports: Iterable[Path]) -> None:
    """A report may go into the folder, under a name of its own."""
    taken = {(folder / name).resolve() for name in [".", _RECORD, *names]}
    if clash := next((report for report in reports if report.resolve() in taken), None):
        raise UsageError(f"{clash} is part of the shipment, and would be overwritten. Name another file.")


def put(folder: Path, staged: Path) -> list[str]:
    """Copies a folder's files in, and takes out what is left of an earlier shipment. Returns their names."""
    new = {name: [stamp.sha256] for name, stamp in files.stamps_below(staged).items()}
    require_free(folder, new)
    folder.mkdir(parents=True, exist_ok=True)
    old = _written(folder)
    with contextlib.closing(Scratch(folder)) as beside:  # A full disk then costs nothing that was there.
        shutil.copytree(staged, beside.folder / "new")
        files.write_record(folder / _RECORD, {name: old.get(name, []) + new.get(name, []) for name in {**old, **new}})
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (beside.folder / "new" / name).replace(folder / name)
    for name in old.keys() - new.keys():
        if (folder / name).resolve().is_relative_to(folder.resolve()) and _is_free(folder / name, old[name]):
            (folder / name).unlink(missing_ok=True)
    files.write_record(folder / _RECORD, new)
    return list(new)


def _written(folder: Path) -> _Checksums:
    record = folder / _RECORD
    found = files.read_record(record, _Checksums) if record.is_file() and not record.is_symlink() else None
    if found is None and os.path.lexists(record):
        raise UsageError(f"{record} is not as ship wrote it. Give --to another folder.")
    return found or {}


def _is_no_plain_folder(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _is_free(file: Path, checksums: list[str]) -> bool:
    return not os.path.lexists(file) or (file.is_file() and not file.is_symlink() and files.sha256(file) in checksums)
