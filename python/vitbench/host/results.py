"""Result files."""

import datetime
import os
from itertools import count
from pathlib import Path

import msgspec

from vitbench.host import files
from vitbench.records.errors import UsageError
from vitbench.records.result import Result


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def require_writable(path: Path, *, folder: bool = False) -> None:
    """Asked before anything is measured, so that no measurement is lost for want of a place."""
    if path.exists() and path.is_dir() != folder:
        raise UsageError(f"{path} is a {'file' if folder else 'folder'}. Name a {'folder' if folder else 'file'}.")
    if path.exists() and not path.is_file() and not folder:
        return
    nearest = next(place for place in [path, *path.absolute().parents][not folder :] if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(
            f"{path} cannot be written: {nearest} is not a folder that you may write to. Name another place."
        )


def new_file(folder: Path, result: Result) -> Path:
    """Claims a name that no other result has."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = result.created.replace(":", "")
    candidates = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.json" for number in count(1))
    return next(file for file in candidates if not file.exists())


def encode(result: Result) -> bytes:
    """One case a line: small, and still fit for grep and diff."""
    lines = []
    for key, value in msgspec.to_builtins(result).items():
        rows = isinstance(value, list | tuple) and value
        text = b"[\n" + b",\n".join(map(msgspec.json.encode, value)) + b"\n]" if rows else msgspec.json.encode(value)
        lines.append(b'"%s": %s' % (key.encode(), text))
    return b"{" + b",\n".join(lines) + b"}\n"


def write(file: Path, result: Result) -> None:
    files.write_whole(file, encode(result))
