"""One page that works offline. It has no script: the charts are SVG that takes its colours from the page."""

from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Command, Result
from vitbench.reporting import charts, matrix, mixing, serving, standings, tradeoff, wording
from vitbench.reporting.further_tables import further_tables
from vitbench.reporting.templating import template

_TONES = {Exit.OK: "good", Exit.BROKEN: "bad", Exit.USAGE: "warn", Exit.SLOW: "warn"}
_VERDICT_TONES = {"ok": "good", "broken": "bad", "unverifiable": "bad", "absent": "bad"}


def render(result: Result, gate: Gate) -> str:
    changed = {change.id for change in result.changes or ()}
    return template("report.html.jinja").render(
        result=result,
        gate=gate,
        wording=wording,
        charts=charts,
        further_tables=further_tables,
        mixing=mixing,
        serving=serving,
        standings=standings,
        tradeoff=tradeoff,
        tones=_TONES,
        verdict_tone=lambda word: _VERDICT_TONES.get(word, "warn"),
        references=wording.sections(result),
        matrix=matrix.table(result) if result.command is Command.SWEEP else [],
        tracks=sorted(result.history, key=lambda track: track.id not in changed),
    )
