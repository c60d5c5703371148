"""What `vitbench cache` prints."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from vitbench.core.presenting import wording
from vitbench.core.presenting.console import plain, print_table
from vitbench.features.upkeep.records import Diagnosis, Health
from vitbench.records.cache import CacheEntry, Status


def print_cache(console: Console, entries: Sequence[CacheEntry], folder: Path) -> None:
    if not entries:
        console.print(plain(f"The cache in {folder} holds nothing to remove.", "bold"))
        return
    rows = [
        [str(each.content), each.folder.name, _size([each]), str(each.unused_days), str(each.status)]
        for each in entries
    ]
    print_table(console, ["what", "name", "size", "days unused", "status"], rows, right=("size", "days unused"))
    removed, unused = ([each for each in entries if each.status is own] for own in (Status.REMOVED, Status.UNUSED))
    summary = f"{_size(each for each in entries if each.status is not Status.REMOVED)} in {folder}."
    summary += f" Removed {_size(removed)}." if removed else ""
    summary += f" `vitbench cache --prune` removes the {_size(unused)} that no command is using now." if unused else ""
    console.print()
    console.print(plain(summary, "bold"))
    if linked := sum(each.linked_bytes for each in [*removed, *unused]):
        shared = f"uv's own cache shares {wording.megabytes(linked)} of that"
        console.print(plain(f"{shared}, which is free only after `python -m uv cache clean` too."))


def _size(entries: Iterable[CacheEntry]) -> str:
    return wording.megabytes(sum(each.bytes for each in entries))


_MARKS = {Health.FINE: ("✓", "green"), Health.OPTIONAL: ("-", "yellow"), Health.MISSING: ("✗", "bold red")}


def print_diagnoses(console: Console, diagnoses: Iterable[Diagnosis]) -> None:
    for diagnosis in diagnoses:
        console.print(
            plain(*_MARKS[diagnosis.health]) + plain(f" {diagnosis.subject:13}", "bold") + plain(diagnosis.message)
        )
