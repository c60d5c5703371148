"""What the commands print."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from vitbench.records.doctor import Diagnosis, Health
from vitbench.records.explanation import Explanation, Operator
from vitbench.records.export import Exported
from vitbench.records.finding import Finding
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Command, Result
from vitbench.records.words import Verdict
from vitbench.reporting import gravity, matrix, standings, wording
from vitbench.reporting.console import plain, print_finding, print_table
from vitbench.reporting.further_tables import further_tables

_MARKS = {Health.FINE: ("✓", "green"), Health.OPTIONAL: ("-", "yellow"), Health.MISSING: ("✗", "bold red")}
_NEAR_LAYERS, _MOST_WEIGHTS, _MOST_OPERATORS, _OPERATOR_LETTERS = 5, 20, 15, 70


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
    told = [(each, [case.id for case in cases], wording.is_fault(each, cases)) for each, cases in findings.items()]
    told += [
        (Finding(title, message), ids, code is not Exit.OK)
        for (code, title, message), ids in wording.shared_changes(result, gate).items()
    ]
    for finding, ids, fails in sorted(told, key=lambda each: not each[2]):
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
        [_export_row(each) for each in shown],
        right=("size", "time"),
    )
    found: dict[Finding, list[Exported]] = {}
    for exported in shown:
        for finding in exported.findings:
            found.setdefault(finding, []).append(exported)
    for finding in gravity.worst_first(found):
        own = found[finding]
        print_finding(console, finding, [each.id for each in own], fails=any(each.failed for each in own))
    counts = ", ".join(f"{count} {word}" for word, count in Counter(map(_export_word, shown)).most_common())
    console.print()
    console.print(plain(f"Exports: {counts}.", "bold") + plain(f" {_after_exports(shown, folder)}"))


def _after_exports(exports: Sequence[Exported], folder: Path) -> str:
    if not any(each.verdict is Verdict.OK for each in exports):
        return "There is no file to check. The findings above say why."
    flag = "" if folder == Path("artifacts") else f" --artifacts {shlex.quote(str(folder))}"
    return f"The files are in {folder}. Next, `vitbench run{flag}` checks and times them."


def _export_row(exported: Exported) -> list[str]:
    manifest = exported.manifest
    if manifest is None or manifest.bytes is None:
        return [exported.id, "", "", "", _export_word(exported)]
    size, seconds = wording.megabytes(manifest.bytes), f"{manifest.attempts[-1].seconds:.1f} s"
    return [exported.id, manifest.route or "", size, seconds, _export_word(exported)]


def _export_word(exported: Exported) -> str:
    if exported.verdict is Verdict.OK and exported.manifest is None and not exported.case.is_eager:
        return "left to run"  # It has no file, and is made in each launch.
    if exported.verdict is Verdict.OK:
        return "shared" if exported.case.file_from else "reused" if exported.reused else "saved"
    return "unavailable" if exported.verdict is Verdict.UNAVAILABLE else "failed"


def print_explanation(console: Console, explanation: Explanation) -> None:
    case, layers = explanation.case, explanation.layers
    console.print(plain(f"{case.id}  {case.route or ''}  {wording.verdict(case)}", "bold"))
    for attempt in case.attempts if case.artifact is None else ():
        if attempt.failure is not None and attempt.failure.detail:
            console.print(plain(f"\nThe end of what {attempt.route} said:", "bold"))
            console.print(plain(attempt.failure.detail.strip(), "dim"))
    for finding in gravity.worst_first(case.findings):
        print_finding(console, finding, [], fails=wording.is_fault(finding, [case]))
    if layers:
        first = next((index for index, layer in enumerate(layers) if layer.differs), len(layers))
        # All that is near the first difference, and elsewhere the outputs of the outer modules.
        shown = [
            [
                layer.module,
                layer.at,
                wording.error(layer.error) or "none",
                wording.error(layer.allowed),
                "differs" if layer.differs else "",
            ]
            for index, layer in enumerate(layers)
            if abs(index - first) <= _NEAR_LAYERS or (layer.at == "output" and layer.module.count(".") <= 1)
        ]
        console.print()
        print_table(console, ["module", "at its", "error", "allowed", ""], shown)
    if weights := explanation.weights:
        rows = [[weight.name, wording.error(weight.error)] for weight in weights[:_MOST_WEIGHTS]]
        more = [[f"and {len(weights) - len(rows)} more", ""]] if len(weights) > len(rows) else []
        console.print()
        print_table(console, ["weight that differs", "error" if any(row[1] for row in rows) else ""], rows + more)
    if added := explanation.added_errors:
        rows = [[each.module, wording.error(each.error)] for each in added[:_MOST_OPERATORS]]
        console.print()
        print_table(console, [f"the worst of {len(added)} layers", "error that it adds"], rows)
    if explanation.operators:
        header = [str(case.format), "calls", "eager", "calls", "where the time of a call goes"]
        console.print()
        print_table(
            console, header, [_operator_row(each) for each in explanation.operators[:_MOST_OPERATORS]], header[:-1]
        )
    console.print()
    console.print(plain(explanation.summary, "bold"))
    if explanation.trace is not None:
        console.print(plain(f"Wrote {explanation.trace}, which Perfetto opens."))


def _operator_row(operator: Operator) -> list[str]:
    sides = [(operator.time_us, operator.calls), (operator.eager_time_us, operator.eager_calls)]
    cells = [[wording.duration(time_us) if time_us else "", f"{calls:g}" if calls else ""] for time_us, calls in sides]
    return [*cells[0], *cells[1], operator.name[:_OPERATOR_LETTERS]]


def print_diagnoses(console: Console, diagnoses: Iterable[Diagnosis]) -> None:
    for diagnosis in diagnoses:
        console.print(
            plain(*_MARKS[diagnosis.health]) + plain(f" {diagnosis.subject:13}", "bold") + plain(diagnosis.message)
        )
