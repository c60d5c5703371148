"""The models that a sweep has finished, kept until its result is written."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vitbench.records.case import digest
from vitbench.records.manifest import Stamp
from vitbench.records.result import Result
from vitbench.system import files, locks

_GRACE_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Swept:
    """One model."""

    result: Result
    read_files: dict[str, Stamp]
    """The user's own files that it was made from."""


@dataclass(frozen=True)
class Journal:
    folder: Path
    unjudged: list[str] = field(default_factory=list)

    def find(self, spec: str) -> Swept | None:
        swept = files.read_record(self._file(spec), Swept)
        fresh = swept and all(files.unchanged(Path(path), stamp) for path, stamp in swept.read_files.items())
        return swept if fresh else None

    def keep(self, spec: str, swept: Swept) -> None:
        """What the machine kept from being judged is to be tried again."""
        if all(case.verdict is not None for case in swept.result.cases):
            files.write_record(self._file(spec), swept)
        else:
            self.unjudged.append(spec)

    def _file(self, spec: str) -> Path:
        return self.folder / f"{digest(spec)[:24]}.json"


@contextlib.contextmanager
def open_journal(key: str) -> Iterator[Journal]:
    """A sweep that has ended keeps nothing, or the next night would be given this one's verdicts.

    One that could not judge every model keeps the others for half a day, while the cause is mended.
    """
    journal = Journal(files.cache_folder() / "sweeps" / key[:24])
    ended = journal.folder / "ended"
    with locks.holding(journal.folder.with_suffix(".lock"), "the same sweep"):
        if ended.exists() and time.time() - ended.stat().st_mtime > _GRACE_SECONDS:
            shutil.rmtree(journal.folder)
        yield journal
        if not journal.unjudged:
            shutil.rmtree(journal.folder, ignore_errors=True)
        elif not ended.exists():
            files.write_whole(ended, b"")
