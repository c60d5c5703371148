"""`vitbench tune`: the fastest file that is right."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vitbench.commands.export import export
from vitbench.commands.observing import Observer
from vitbench.commands.pipeline import Pipeline, judged
from vitbench.exporting.context import ExportContext
from vitbench.judging import ranking
from vitbench.judging.rows import rows_of
from vitbench.judging.speed import Speed
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.cases import Request
from vitbench.planning.tuning import Machine, plan_tuning
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence, Group
from vitbench.records.gate import Gate
from vitbench.records.launch import Comparison
from vitbench.records.result import CaseResult, Command, Result
from vitbench.system import machine


def tune(context: ExportContext, request: Request, options: MeasureOptions, gate: Gate) -> Result:
    if options.parity_only:
        raise UsageError("`tune` ranks by speed, so it must time. Leave out --parity-only, or use `export` and `run`.")
    store, toolchain, progress = context.store, context.toolchain, context.progress
    plan = plan_tuning(request, Machine(toolchain.resolve, toolchain.installation.version_of, machine.cpu_features()))
    options.require_fit(plan.cases)
    cases = [exported.case for exported in export(context, plan.cases)]
    with store.reading():
        (ready,) = Pipeline(toolchain, options, progress).prepare_exported(store, cases)
        result = rank(RankingObserver(Launcher([toolchain], options.threads), options, progress, gate), ready)
    notes = [*_left_out(plan.left_out), *_how_to_ship(result, gate, store.shown)]
    return replace(result, left_out=dict(plan.left_out), notes=(*result.notes, *notes))


@dataclass(frozen=True)
class RankingObserver(Observer):
    """Its patience goes to the cases that tie for first, and not to those that may be a little slower than eager."""

    gate: Gate = field(default_factory=Gate)

    def open_comparisons(self, group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
        first = {case.id for case in _first(list(rows_of([group]).values()), self.gate)}
        comparisons = group.comparisons if len(first) > 1 else super().open_comparisons(group, speeds)
        return [each for each in comparisons if each.key in first]


def rank(observer: RankingObserver, ready: Sequence[Evidence]) -> Result:
    result = judged(observer, [ready], Command.TUNE).result
    return replace(result, best=next((case.id for case in _first(result.cases, observer.gate)), None))


def _first(cases: Sequence[CaseResult], gate: Gate) -> list[CaseResult]:
    """The fastest, and those that tie with it."""
    return next(iter(ranking.ranks(filter(gate.lets_win, cases))), [])


def _left_out(left_out: Mapping[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(left_out.values()):
        yield f"Left out {', '.join(name for name, own in left_out.items() if own == why)}: {why}."


def _how_to_ship(result: Result, gate: Gate, artifacts: Path) -> Iterator[str]:
    for case in _first([case for case in result.cases if case.artifact], gate)[:1]:
        folder = [] if artifacts == Path("artifacts") else ["--artifacts", str(artifacts)]
        yield "To ship it:" if case.id == result.best else "The fastest case has no file. To ship the fastest file:"
        yield shlex.join(["vitbench", "ship", case.id, "--to", "shipped", *folder])
