"""One line of `vitbench cache`."""

from dataclasses import dataclass
from pathlib import Path

from vitbench.records.words import Word


class Content(Word):
    ENVIRONMENT = "environment"
    RUNNER = "runner"
    COMPILER_SETUP = "compiler setup"
    SCORES = "eager's scores"
    REFERENCE = "reference"
    ARTIFACTS = "artifacts"
    SWEEP = "unfinished sweep"


class Status(Word):
    UNUSED = "unused"
    IN_USE = "in use"
    OWN = "kept for this Python"
    RESUMABLE = "kept to go on from"
    LATEST_EXPORT = "in the latest export"
    EARLIER_EXPORT = "from an earlier export"
    REMOVED = "removed"


@dataclass(frozen=True)
class CacheEntry:
    content: Content
    folder: Path
    bytes: int
    linked_bytes: int
    """The bytes in files with another hard link, such as those from uv's cache. Removing them frees nothing."""
    unused_days: int
    status: Status = Status.UNUSED
