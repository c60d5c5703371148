"""What `vitbench cache` and `vitbench doctor` print."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from vitbench.core.presenting import wording
from vitbench.core.presenting.console import plain, print_table
from vitbench.features.upkeep.records import Diagnosis, Health
from vitbench.records.cache import CacheEntry, Content, Status


def print_cache(console: Console, entries: Sequence[CacheEntry], folder: Path) -> None:
    if not entries:
        console.print(plain(f"The cache in {folder} holds nothing to remove.", "bold"))
        return
    _print_entries(console, entries)
    removed, unused = (
        [entry for entry in entries if entry.status is status] for status in (Status.REMOVED, Status.UNUSED)
    )
    summary = f"{_size(entry for entry in entries if entry.status is not Status.REMOVED)} in {folder}."
    summary += f" Removed {_size(removed)}." if removed else ""
    summary += f" `vitbench cache --prune` removes the {_size(unused)} that no command is using now." if unused else ""
    console.print()
    console.print(plain(summary, "bold"))
    if linked := sum(entry.linked_bytes for entry in [*removed, *unused]):
        shared = f"uv's own cache shares {wording.megabytes(linked)} of that"
        console.print(plain(f"{shared}, which is free only after `python -m uv cache clean` too."))


def print_artifacts(console: Console, entries: Sequence[CacheEntry], folder: Path) -> None:
    if entries:
        _print_entries(console, entries)
        earlier = [entry for entry in entries if entry.status is Status.EARLIER_EXPORT]
        of_earlier = f", of which {_size(earlier)} are from earlier exports" if earlier else ""
        console.print()
        console.print(plain(f"The folder {folder} holds {_size(entries)}{of_earlier}.", "bold"))
        console.print(plain("`--prune` leaves them alone. Delete any of these folders, and `export` makes it again.\n"))


def _print_entries(console: Console, entries: Sequence[CacheEntry]) -> None:
    """Prints a row for each entry. Those that are many and have only a digest for a name share one."""
    groups: dict[object, list[CacheEntry]] = {}
    for entry in entries:
        is_nameless = entry.content in (Content.REFERENCE, Content.SCORES)
        groups.setdefault((entry.content, entry.status) if is_nameless else entry.folder, []).append(entry)
    rows = [
        [
            str(group[0].content),
            group[0].folder.name if len(group) == 1 else f"{len(group)} entries",
            _size(group),
            str(min(entry.unused_days for entry in group)),
            str(group[0].status),
        ]
        for group in groups.values()
    ]
    print_table(console, ["what", "name", "size", "days unused", "status"], rows, right=("size", "days unused"))


def _size(entries: Iterable[CacheEntry]) -> str:
    return wording.megabytes(sum(entry.bytes for entry in entries))


_MARKS = {Health.FINE: ("✓", "green"), Health.OPTIONAL: ("-", "yellow"), Health.MISSING: ("✗", "bold red")}


def print_diagnoses(console: Console, diagnoses: Iterable[Diagnosis]) -> None:
    for diagnosis in diagnoses:
        console.print(
            plain(*_MARKS[diagnosis.health]) + plain(f" {diagnosis.subject:13}", "bold") + plain(diagnosis.message)
        )
