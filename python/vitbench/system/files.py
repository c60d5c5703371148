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
    """The file is either as it was, or whole."""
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
    """None where it is missing or damaged."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None


def sha256(path: Path) -> str:
    """Of a file's content, or of the names below a folder."""
    if path.is_dir():
        return hashlib.sha256(
            repr(sorted(str(item.relative_to(path)) for item in path.rglob("*"))).encode()
        ).hexdigest()
    checksum = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def artifact_sha256(own: str, companions: Mapping[str, str]) -> str:
    """From the checksum of a file, and those of the files that belong to it, by their paths from its folder."""
    lines = [own, *(f"{checksum}  {name}" for name, checksum in sorted(companions.items()))]
    return hashlib.sha256(os.fsencode("".join(f"{line}\n" for line in lines))).hexdigest() if companions else own


def stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, sha256(path), status.st_ctime_ns)


def stamps_below(folder: Path) -> dict[str, Stamp]:
    """Of every file in it and in its subfolders, by their paths from it."""
    return {str(file.relative_to(folder)): stamp(file) for file in sorted(folder.rglob("*")) if file.is_file()}


def moved(path: Path, known: Stamp) -> Stamp:
    """The stamp of a file that has just been moved there."""
    return dataclasses.replace(known, changed_ns=path.stat().st_ctime_ns)


def unchanged(path: Path, known: Stamp, *, trust_time: bool = True) -> bool:
    """A large file with the same length and times is taken on trust, unless that is turned off."""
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
    """Of the code at or below each path."""
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [sha256(file) for file in files if file.suffix in (".py", ".cpp", ".h", ".txt")]
