"""The models that a sweep has finished, kept until its result is written."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vitbench.host import files, locks
from vitbench.records.case import digest
from vitbench.records.manifest import Stamp
from vitbench.records.result import Result


@dataclass(frozen=True)
class Swept:
    """One model."""

    result: Result
    read_files: dict[str, Stamp]
    """The user's own files that it was made from."""


@dataclass(frozen=True)
class Journal:
    folder: Path

    def find(self, spec: str) -> Swept | None:
        swept = files.read_record(self._file(spec), Swept)
        fresh = swept and all(files.unchanged(Path(path), stamp) for path, stamp in swept.read_files.items())
        return swept if fresh else None

    def keep(self, spec: str, swept: Swept) -> None:
        """What the machine kept from being judged is to be tried again."""
        if all(case.verdict is not None for case in swept.result.cases):
            files.write_record(self._file(spec), swept)

    def _file(self, spec: str) -> Path:
        return self.folder / f"{digest(spec)[:24]}.json"


@contextlib.contextmanager
def open_journal(key: str) -> Iterator[Journal]:
    """It is removed unless an error leaves the block, or else the next night would be given this one's verdicts."""
    folder = files.cache_folder() / "sweeps" / key[:24]
    with locks.holding(folder.with_suffix(".lock"), "the same sweep"):
        yield Journal(folder)
        shutil.rmtree(folder, ignore_errors=True)
