"""Identifies the format of a file that vitbench did not make, without running any of its code."""

import contextlib
import zipfile
from pathlib import Path

from vitbench.formats import FORMATS, RUNTIME
from vitbench.formats.archive import Archive
from vitbench.records.errors import UsageError
from vitbench.records.target import UserFunction
from vitbench.records.user_file import FileFacts, UserFile


def kinds_of_file() -> str:
    *first, last = (kind for format in FORMATS.values() for kind in format.kinds_of_file)
    return f"{', '.join(first)} or {last}"


def recognise(path: str, runtime: UserFunction | None = None) -> UserFile:
    """Identifies a file's format by its content, because `.pt` and `.pt2` are each used by several formats."""
    if not Path(path).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) if zipfile.is_zipfile(path) else contextlib.nullcontext() as opened:
            archive = None if opened is None else Archive(opened)
            for format in FORMATS.values():
                if (facts := format.recognise(Path(path), archive)) is not None:
                    return UserFile(path, format.name, facts)
    except (zipfile.BadZipFile, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}. Copy or export it again.") from None
    if runtime is not None:
        return UserFile(path, RUNTIME, FileFacts(runtime=runtime))
    raise UsageError(
        f"{path} {_describe_unrecognised(path, archive)}. Give {kinds_of_file()}. "
        "For a file of any other runtime, add --runtime FILE.py:FUNCTION."
    )


def _describe_unrecognised(path: str, archive: Archive | None) -> str:
    """Says what an unrecognised file seems to be, as the rest of a sentence that starts with its path."""
    if archive is not None and "data.pkl" in archive.names:
        return "holds weights or a pickled model, and no export. Weights go after --weights"
    with open(path, "rb") as stream:
        return (
            "is cut short. Copy it again"
            if archive is None and stream.read(2) == b"PK"
            else "is no export that vitbench knows"
        )
