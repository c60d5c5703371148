"""Markdown, for a job summary or a pull request."""

from collections.abc import Iterator, Mapping, Sequence

from vitbench.core.presenting import wording
from vitbench.core.presenting.markdown_text import as_table, as_text
from vitbench.features.compare.diff import pull_request
from vitbench.features.sweep import matrix
from vitbench.features.tune import standings
from vitbench.records.finding import Finding
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import CaseResult, Command, Result
from vitbench.reports.further_tables import further_tables

_MARKS = {Exit.OK: "✅", Exit.BROKEN: "❌", Exit.USAGE: "⚠️", Exit.SLOW: "🐢"}


def render(result: Result, gate: Gate) -> str:
    return "\n\n".join(_blocks(result, gate)) + "\n"


def _blocks(result: Result, gate: Gate) -> Iterator[str]:
    """Yields the report's headings, paragraphs and tables in order."""
    is_a_diff, headline = result.command is Command.DIFF, wording.headline(result, gate)
    title = pull_request.first_sentence(result, gate) if is_a_diff else headline
    yield f"## {_MARKS[gate.of_result(result)]} vitbench: {as_text(title)}"
    yield from [as_text(headline), *map(as_text, pull_request.asides(result, gate))] if is_a_diff else []
    yield from map(as_text, wording.settings(result))
    findings, notes = wording.brief_findings(result)
    yield from map(as_text, notes)
    faults = _findings("What is wrong", findings, faults=True)
    # The losers' faults in `tune` matter less than the ranking, and in `diff` a fault may be older than the change.
    faults_come_last = bool(result.best) or is_a_diff
    yield from () if faults_come_last else faults
    if changes := wording.shared_changes(result, gate):
        yield "### Changes"
        for (code, title, message), ids in changes.items():
            yield _item(f"{_MARKS[code] if code else '•'} **{as_text(title)}**", ids, [message])
    if result.command is Command.SWEEP:
        header, *rows = matrix.table(result)
        yield as_table(header, rows)
    sections = wording.sections(result)
    shown = [
        [case for case in cases if not is_a_diff or pull_request.has_changed(case, result, gate)] for cases in sections
    ]
    yield from _tables(result, gate, shown)
    yield from faults if faults_come_last else ()
    yield from _findings("Worth knowing", findings, faults=False)
    unchanged = [[case for case in cases if case not in listed] for cases, listed in zip(sections, shown, strict=True)]
    if count := sum(map(len, unchanged)):
        yield f"<details><summary>{count} other case{'s' * (count > 1)}, with no change listed</summary>"
        yield from _tables(result, gate, unchanged)
        yield "</details>"


def _tables(result: Result, gate: Gate, sections: Sequence[Sequence[CaseResult]]) -> Iterator[str]:
    for cases in filter(None, sections):
        yield f"### {as_text(wording.heading(cases[0], result.environment))}"
        if result.command is Command.RELEASES:
            labels = [release.label for release in result.releases]
            yield as_table(["format", "", *labels], wording.release_rows(result.releases, cases))
        elif result.command is Command.TUNE:
            header, *rows = standings.table(cases, gate)
            yield as_table(header, rows)
        elif not result.releases:
            yield as_table(wording.COLUMNS, [wording.cells(case) for case in cases])
        for table in further_tables(result, cases):
            yield as_table(table.rows[0], table.rows[1:])
            yield from map(as_text, table.notes)
        yield from map(as_text, [] if result.releases else wording.covered(cases))


def _findings(title: str, findings: Mapping[Finding, Sequence[CaseResult]], *, faults: bool) -> Iterator[str]:
    """Yields a section of the findings that fail a case or, if `faults` is False, of those that do not."""
    selected = {finding: cases for finding, cases in findings.items() if wording.is_fault(finding, cases) == faults}
    if selected:
        yield f"### {title}"
    for finding, cases in selected.items():
        lines = [*finding.message.splitlines(), *([f"→ {finding.remedy}"] if finding.remedy else [])]
        yield _item(f"{'❌' if faults else '•'} **{as_text(finding.kind)}**", [case.id for case in cases], lines)


def _item(title: str, ids: Sequence[str], lines: Sequence[str]) -> str:
    return "  \n".join([f"{title} {', '.join(map(as_text, ids))}", *map(as_text, lines)])
