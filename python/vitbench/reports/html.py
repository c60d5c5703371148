"""One page that works offline. It has no script: the charts are SVG that takes its colours from the page."""

from vitbench.core.load import report as serving
from vitbench.core.presenting import charts, mixed_precision, wording
from vitbench.core.presenting.templating import template
from vitbench.features.sweep import matrix
from vitbench.features.tune import plots as tradeoff
from vitbench.features.tune import standings
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Command, Result
from vitbench.reports.further_tables import further_tables

_TONES = {Exit.OK: "good", Exit.BROKEN: "bad", Exit.USAGE: "warn", Exit.SLOW: "warn"}
_VERDICT_TONES = {"ok": "good", "broken": "bad", "unverifiable": "bad", "absent": "bad"}


def render(result: Result, gate: Gate) -> str:
    changed = {change.id for change in result.changes or ()}
    return template("vitbench.reports", "report.html.jinja").render(
        result=result,
        gate=gate,
        wording=wording,
        charts=charts,
        further_tables=further_tables,
        mixing=mixed_precision,
        serving=serving,
        standings=standings,
        tradeoff=tradeoff,
        tones=_TONES,
        verdict_tone=lambda word: _VERDICT_TONES.get(word, "warn"),
        references=wording.sections(result),
        matrix=matrix.table(result) if result.command is Command.SWEEP else [],
        tracks=sorted(result.history, key=lambda track: track.id not in changed),
    )
