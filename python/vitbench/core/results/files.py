"""Reads and writes result files."""

import codecs
import contextlib
import dataclasses
import datetime
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from vitbench.core.results.upgrades import upgraded
from vitbench.records.errors import UsageError
from vitbench.records.result import RESULT_SCHEMA, Result
from vitbench.system import files

MOST_BYTES = 256 << 20
_TIMESTAMPED_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)(\d\d)(\d\d)Z(-\d+)?")
_HEAD_BYTES = 4096


class NewerSchemaError(UsageError):
    pass


@dataclass(frozen=True)
class _Versioned:
    schema: int


@dataclass(frozen=True)
class Skipped:
    file: Path
    note: str
    created: str | None
    """The best guess at when it was created. None if the file is clearly not a stored run."""


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def require_writable(path: Path, *, folder: bool = False) -> None:
    """Raises if `path` cannot be written. It is called before measuring, so that no measurement is lost."""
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
    """Writes the result into `folder` under an unused name, and returns its path."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = result.created.replace(":", "") + ("" if result.command.is_a_night else f"-{result.command}")
    with _folder_lock(folder):
        names = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.json" for number in count(1))
        write(file := next(name for name in names if not name.exists()), result)
    return file


@contextlib.contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Locks the folder. If it cannot, as on some network drives, it goes on unlocked rather than lose a result."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def encode(result: Result) -> bytes:
    """Encodes a result as JSON with one case per line, which is small and still suits grep and diff."""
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
        return upgraded(dataclasses.replace(result, created=_in_utc(result.created)))
    except (ValueError, OverflowError, msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not a vitbench result, or is damaged: {error}.") from None


def read_folder(folder: Path, skipped: list[Skipped]) -> Iterator[Result]:
    """Yields the runs in and below a folder. Each file that cannot be read is added to `skipped`."""
    # Sort by stem, so that NAME-2.json comes after NAME.json from the same second.
    for file in sorted(folder.rglob("*"), key=lambda file: (file.parent, file.stem)):
        if is_read_from(folder, file):
            try:
                result = read(file)
            except NewerSchemaError:
                raise  # Skipping it would let the latest run pass on the strength of older ones.
            except (UsageError, OSError) as error:
                skipped.append(Skipped(file, f"Skipped: {error}", _created_of_unreadable(file)))
            else:
                if result.command.is_a_night:
                    yield result


def is_read_from(folder: Path, file: Path) -> bool:
    """Returns whether `read_folder` would read this file: it is a JSON file under `folder`, and not hidden."""
    if file.suffix.lower() != ".json" or not file.is_relative_to(folder):
        return False
    return not any(part.startswith(".") for part in file.relative_to(folder).parts)


def unreadable_since(skipped: Iterable[Skipped], created: str | None) -> list[str]:
    """Returns the paths of the skipped runs that are no older than `created`."""
    return [str(entry.file) for entry in skipped if entry.created and entry.created[:19] >= (created or "")[:19]]


def _created_of_unreadable(file: Path) -> str | None:
    """Dates an unreadable result by its content, else its name, and last by its mtime, which a checkout resets."""
    head = b""
    with contextlib.suppress(OSError), file.open("rb") if file.is_file() else contextlib.nullcontext() as stream:
        head = stream.read(_HEAD_BYTES) if stream else b""
    if stated := re.search(rb'"created":\s*"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)', head):
        return stated[1].decode()
    if named := _TIMESTAMPED_NAME.fullmatch(file.stem):
        return ":".join(named.groups()[:3])
    if file.is_dir() or _is_other_json(file):
        return None
    return datetime.datetime.fromtimestamp(file.lstat().st_mtime, datetime.timezone.utc).isoformat()


def _is_other_json(file: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            content = msgspec.json.decode(file.read_bytes().removeprefix(codecs.BOM_UTF8))
            return not (isinstance(content, dict) and {"schema", "environment"} <= content.keys())
    return False


def _refuse_newer(file: Path, schema: int) -> None:
    if schema > RESULT_SCHEMA:
        raise NewerSchemaError(f"{file} has schema {schema}, and needs a newer vitbench. Upgrade vitbench.")


def _in_utc(created: str) -> str:
    """Normalises a timestamp to UTC in one format, so that times sort as text."""
    moment = msgspec.convert(created, datetime.datetime)
    moment = moment.astimezone(datetime.timezone.utc) if moment.tzinfo else moment
    return f"{moment.replace(tzinfo=None).isoformat()}Z"
