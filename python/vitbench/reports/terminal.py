"""Prints results and exports to the terminal."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from vitbench.core.presenting import severity, wording
from vitbench.core.presenting.console import plain, print_finding, print_table
from vitbench.features.sweep import matrix
from vitbench.features.tune import standings
from vitbench.records.export import Exported
from vitbench.records.finding import Finding
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Command, Result
from vitbench.records.words import Verdict
from vitbench.reports.further_tables import further_tables


def print_result(console: Console, result: Result, gate: Gate) -> None:
    findings, notes = wording.brief_findings(result)
    if result.command is Command.SWEEP:
        header, *rows = matrix.table(result)
        console.print()
        print_table(console, header, rows)
    for cases in wording.sections(result):
        console.print()
        console.print(plain(wording.heading(cases[0], result.environment), "bold"))
        if result.command is Command.RELEASES:
            header = ["format", "", *(release.label for release in result.releases)]
            print_table(console, header, wording.release_rows(result.releases, cases))
        elif result.command is Command.TUNE:
            header, *rows = standings.table(cases, gate)
            print_table(console, header, rows, right=standings.RIGHT_ALIGNED)
        elif not result.releases:
            rows = [[*wording.cells(case), wording.fastest(case, cases)] for case in cases]
            print_table(console, [*wording.COLUMNS, ""], rows, right=("vs eager", "images/s"))
        for table in further_tables(result, cases):
            console.print()
            print_table(console, table.rows[0], table.rows[1:], right=table.rows[0][1:])
            for note in table.notes:
                console.print(plain(f"  {note}", "dim"))
        for line in [] if result.releases else wording.covered(cases):
            console.print(plain(f"  {line}", "dim"))
    entries = [
        (finding, [case.id for case in cases], wording.is_fault(finding, cases)) for finding, cases in findings.items()
    ]
    entries += [
        (Finding(title, message), ids, code is not Exit.OK)
        for (code, title, message), ids in wording.shared_changes(result, gate).items()
    ]
    for finding, ids, fails in sorted(entries, key=lambda entry: not entry[2]):
        print_finding(console, finding, ids, fails=fails)
    console.print()
    for note in [*wording.advice_to_explain(result), *notes]:
        console.print(plain(note))
    for setting in wording.settings(result):
        console.print(plain(setting, "dim"))
    console.print(plain(wording.headline(result, gate), "bold"))


def print_exports(console: Console, exports: Sequence[Exported], folder: Path) -> None:
    shown = [exported for exported in exports if not exported.case.is_eager] or exports
    print_table(
        console,
        ["case", "route", "size", "time", "export"],
        [_export_row(exported) for exported in shown],
        right=("size", "time"),
    )
    by_finding: dict[Finding, list[Exported]] = {}
    for exported in shown:
        for finding in exported.findings:
            by_finding.setdefault(finding, []).append(exported)
    for finding in severity.worst_first(by_finding):
        affected = by_finding[finding]
        print_finding(
            console, finding, [export.id for export in affected], fails=any(export.failed for export in affected)
        )
    counts = ", ".join(f"{count} {word}" for word, count in Counter(map(_export_status, shown)).most_common())
    console.print()
    console.print(plain(f"Exports: {counts}.", "bold") + plain(f" {_next_step_hint(shown, folder)}"))


def _next_step_hint(exports: Sequence[Exported], folder: Path) -> str:
    if not any(exported.verdict is Verdict.OK for exported in exports):
        return "There is no file to check. The findings above say why."
    flag = "" if folder == Path("artifacts") else f" --artifacts {shlex.quote(str(folder))}"
    return f"The files are in {folder}. Next, `vitbench run{flag}` checks and times them."


def _export_row(exported: Exported) -> list[str]:
    manifest = exported.manifest
    if manifest is None or manifest.bytes is None:
        return [exported.id, "", "", "", _export_status(exported)]
    size, seconds = wording.megabytes(manifest.bytes), f"{manifest.attempts[-1].seconds:.1f} s"
    return [exported.id, manifest.route or "", size, seconds, _export_status(exported)]


def _export_status(exported: Exported) -> str:
    if exported.verdict is Verdict.OK and exported.manifest is None and not exported.case.is_eager:
        return "left to run"  # It has no file, and is made in each launch.
    if exported.verdict is Verdict.OK:
        return "shared" if exported.case.file_from else "reused" if exported.reused else "saved"
    return "unavailable" if exported.verdict is Verdict.UNAVAILABLE else "failed"
