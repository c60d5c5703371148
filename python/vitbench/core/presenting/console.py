"""Writes to a terminal. Users' text is never interpreted as markup or as an escape sequence."""

import os
import re
import textwrap
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.text import Text

from vitbench.records.finding import Finding
from vitbench.records.words import listed

_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_STYLES = {
    "ok": "green",
    "ok?": "yellow",
    "slow": "yellow",
    "broken": "bold red",
    "unverifiable": "bold red",
    "failed": "bold red",
    "not judged": "magenta",
}
_IDS_SHOWN = 6


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discards further output. rich would exit with 1, which loses the result and reads as a broken artifact."""
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


def open_console(*, stderr: bool = False) -> Console:
    return _Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("", text), style=style)


def print_table(
    console: Console, header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[str] = ()
) -> None:
    """Prints a table without its empty columns. Nothing is cropped or wrapped, because logs are read with grep."""
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    widths = {index: max(len(row[index]) for row in [header, *rows]) for index in kept}
    for row in [header, *rows]:
        line = Text()
        for index in kept:
            cell = (row[index].rjust if header[index] in right else row[index].ljust)(widths[index])
            line += plain(f"  {cell}", "dim" if row is header else _style_of(row[index]))
        line.rstrip()
        console.print(line)


def _style_of(cell: str) -> str:
    return _STYLES.get(cell) or _STYLES.get(cell.partition(" ")[0], "")


def print_paragraph(console: Console, text: str, style: str = "") -> None:
    for line in text.splitlines():
        wrapped = (
            textwrap.wrap(line, console.width - 4, break_long_words=False, break_on_hyphens=False)
            if console.is_terminal
            else [line]
        )
        for part in wrapped:
            console.print(plain(f"  {part}", style))


def print_finding(console: Console, finding: Finding, ids: Sequence[str], *, fails: bool) -> None:
    mark, style = ("✗", "bold red") if fails else ("!", "yellow")
    console.print()
    console.print(plain(f"{mark} {finding.kind}", style) + plain(f"  {listed(ids, _IDS_SHOWN)}"))
    print_paragraph(console, finding.message)
    if finding.remedy:
        print_paragraph(console, f"→ {finding.remedy}", "cyan")
