"""The models that a sweep has finished, kept until its result is written."""

import contextlib
import datetime
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vitbench.core.results import files as results
from vitbench.core.results import nights
from vitbench.records.case import digest
from vitbench.records.manifest import Stamp
from vitbench.records.result import Result
from vitbench.system import files, locks

_KEPT_FOR = datetime.timedelta(hours=12)


@dataclass(frozen=True)
class Swept:
    """The result of sweeping one model."""

    result: Result
    read_files: dict[str, Stamp]
    """The user's own files that it was made from."""


@dataclass(frozen=True)
class Journal:
    folder: Path | None
    """The journal's folder, or None if the cache cannot be written."""
    unjudged: list[str] = field(default_factory=list)

    def find(self, spec: str) -> Swept | None:
        """Returns the model's saved result, unless it is too old or a file that it was made from has changed."""
        if self.folder is None or (swept := files.read_record(file := _file(self.folder, spec), Swept)) is None:
            return None
        stored = datetime.datetime.fromtimestamp(file.stat().st_mtime, datetime.timezone.utc).replace(tzinfo=None)
        now = nights.moment(results.now())
        if any(abs(now - moment) > _KEPT_FOR for moment in (stored, nights.moment(swept.result.created))):
            return None
        return swept if all(files.unchanged(Path(path), stamp) for path, stamp in swept.read_files.items()) else None

    def keep(self, spec: str, swept: Swept) -> None:
        """Saves the model's result, unless a case has no verdict, in which case a later sweep tries it again."""
        if any(case.verdict is None for case in swept.result.cases):
            self.unjudged.append(spec)
        elif self.folder is not None:
            try:
                files.write_record(_file(self.folder, spec), swept)
            except OSError as error:
                _warn(error)


@contextlib.contextmanager
def open_journal(key: str) -> Iterator[Journal]:
    """Yields the sweep's journal, and deletes it after a clean exit unless some model could not be judged."""
    folder = files.cache_folder() / "sweeps" / key[:24]
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locks.holding(folder.with_suffix(".lock"), "the same sweep"))
            journal = Journal(folder)
        except OSError as error:
            _warn(error)
            journal = Journal(None)
        yield journal
        if journal.folder is not None and not journal.unjudged:
            shutil.rmtree(folder, ignore_errors=True)


def _file(folder: Path, spec: str) -> Path:
    return folder / f"{digest(spec)[:24]}.json"


def _warn(error: OSError) -> None:
    logging.getLogger("vitbench").warning(
        "The sweep goes on, but cannot be resumed if it is cut short: %s. VITBENCH_CACHE_DIR names another cache.",
        error,
    )
