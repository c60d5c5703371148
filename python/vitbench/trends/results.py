"""Result files."""

import codecs
import dataclasses
import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock

from vitbench.records.errors import UsageError
from vitbench.records.result import RESULT_SCHEMA, Result
from vitbench.system import files

MOST_BYTES = 256 << 20


class NewerSchemaError(UsageError):
    pass


@dataclass(frozen=True)
class _Versioned:
    schema: int


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def require_writable(path: Path, *, folder: bool = False) -> None:
    """Asked before anything is measured, so that no measurement is lost for want of a place."""
    if path.exists() and path.is_dir() != folder:
        raise UsageError(f"{path} is a {'file' if folder else 'folder'}. Name a {'folder' if folder else 'file'}.")
    if not folder and (path.is_symlink() or (path.exists() and not path.is_file())):
        return
    nearest = next(place for place in [path, *path.absolute().parents][not folder :] if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(
            f"{path} cannot be written: {nearest} is not a folder that you may write to. Name another place."
        )


def write_new(folder: Path, result: Result) -> Path:
    """Under a name that no other result has."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = result.created.replace(":", "") + ("" if result.command.is_a_night else f"-{result.command}")
    with FileLock(files.cache_folder() / "results.lock"):
        names = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.json" for number in count(1))
        write(file := next(name for name in names if not name.exists()), result)
    return file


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


def read(file: Path) -> Result:
    if file.is_dir():
        raise UsageError(f"{file} is a folder. Name the results in it, as {file / '*.json'} does.")
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Name a result that `vitbench run` wrote.")
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"{file} is larger than a result may be (256 MiB).")
    content = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        try:
            result = msgspec.json.decode(content, type=Result)
        except msgspec.ValidationError:
            _refuse_newer(file, msgspec.json.decode(content, type=_Versioned).schema)
            raise
        _refuse_newer(file, result.schema)
        return dataclasses.replace(result, created=_in_utc(result.created))
    except (ValueError, OverflowError, msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not a vitbench result, or is damaged: {error}.") from None


def read_folder(folder: Path, skipped: list[str]) -> Iterator[Result]:
    """The runs in and below a folder, one at a time. Each file that cannot be read adds a sentence to `skipped`."""
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() == ".json" and not any(part.startswith(".") for part in file.relative_to(folder).parts):
            try:
                result = read(file)
            except NewerSchemaError:
                raise  # To skip it would pass last night on the strength of older ones.
            except (UsageError, OSError) as error:
                skipped.append(f"Skipped: {error}")
            else:
                if result.command.is_a_night:
                    yield result


def _refuse_newer(file: Path, schema: int) -> None:
    if schema > RESULT_SCHEMA:
        raise NewerSchemaError(f"{file} has schema {schema}, and needs a newer vitbench. Upgrade vitbench.")


def _in_utc(created: str) -> str:
    """Written one way, so that times sort as text."""
    moment = msgspec.convert(created, datetime.datetime)
    moment = moment.astimezone(datetime.timezone.utc) if moment.tzinfo else moment
    return f"{moment.replace(tzinfo=None).isoformat()}Z"
