"""Records on disk, and the stamps that tell whether a file has changed."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from vitbench.records.manifest import Stamp

T = TypeVar("T")
PACKAGE = Path(__file__).parents[1]
_ALWAYS_HASHED_BYTES = 1 << 20


def cache_folder() -> Path:
    return Path(os.environ.get("VITBENCH_CACHE_DIR") or platformdirs.user_cache_dir("vitbench")).absolute()


def write_whole(file: Path, content: bytes) -> None:
    """Writes the file atomically. A symlink or a special file is written in place."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink() or (file.exists() and not file.is_file()):  # /dev/stdout, for one.
        file.write_bytes(content)
        return
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".partial-") as folder:
        partial = Path(folder, file.name)
        partial.write_bytes(content)
        partial.replace(file)


def write_record(file: Path, record: object) -> None:
    write_whole(file, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def read_record(file: Path, kind: type[T]) -> T | None:
    """Decodes a JSON file as `kind`. Returns None if it is missing or damaged."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None


def sha256(path: Path) -> str:
    """Hashes a file's content or, for a folder, the names of everything below it."""
    if path.is_dir():
        return hashlib.sha256(
            repr(sorted(str(item.relative_to(path)) for item in path.rglob("*"))).encode()
        ).hexdigest()
    checksum = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def artifact_sha256(file_checksum: str, companions: Mapping[str, str]) -> str:
    """Combines a file's checksum with those of its companion files, which are keyed by their relative paths."""
    lines = [file_checksum, *(f"{checksum}  {name}" for name, checksum in sorted(companions.items()))]
    return (
        hashlib.sha256(os.fsencode("".join(f"{line}\n" for line in lines))).hexdigest() if companions else file_checksum
    )


def stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, sha256(path), status.st_ctime_ns)


def stamps_below(folder: Path) -> dict[str, Stamp]:
    """Returns the stamp of every file below the folder, by relative path."""
    return {str(file.relative_to(folder)): stamp(file) for file in sorted(folder.rglob("*")) if file.is_file()}


def moved(path: Path, known: Stamp) -> Stamp:
    """Updates the stamp of a file that has just been moved to `path`, which changed its ctime."""
    return dataclasses.replace(known, changed_ns=path.stat().st_ctime_ns)


def unchanged(path: Path, known: Stamp, *, trust_time: bool = True) -> bool:
    """Checks a file against its stamp. With `trust_time`, a large one with the same size and times is not hashed."""
    try:
        status = path.stat()
        same_time = (status.st_size, status.st_mtime_ns, status.st_ctime_ns) == (
            known.bytes,
            known.modified_ns,
            known.changed_ns,
        )
        return (trust_time and same_time and status.st_size > _ALWAYS_HASHED_BYTES) or sha256(path) == known.sha256
    except OSError:
        return False


def source_digests(*paths: Path) -> list[str]:
    """Returns the checksum of each source file at or below the paths."""
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [sha256(file) for file in files if file.suffix in (".py", ".cpp", ".h", ".txt")]
