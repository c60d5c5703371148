"""`vitbench tune`: the fastest file that is right."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vitbench.core.artifacts import requirements
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.export import export, export_more
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.planning.cases import Request
from vitbench.core.presenting import wording
from vitbench.core.speed import ranking
from vitbench.features.tune.candidates import Machine, export_stages, plan_tuning, route_of
from vitbench.features.tune.elimination import Race
from vitbench.formats import FORMATS
from vitbench.records.case import Case
from vitbench.records.gate import Gate
from vitbench.records.limits import ONE_ROUND_ERROR_FACTOR
from vitbench.records.result import CaseResult, Result
from vitbench.records.words import Verdict
from vitbench.system import machine


def tune(
    context: ExportContext, request: Request, options: MeasureOptions, gate: Gate, max_p99_us: float | None = None
) -> Result:
    """Exports the candidates in stages, skips those that cannot win, and times the rest to find the fastest."""
    store, toolchain = context.store, context.toolchain
    plan = plan_tuning(request, Machine(toolchain.resolve, toolchain.installation.version_of, machine.cpu_features()))
    options.require_fit(plan.cases)
    pipeline = Pipeline(toolchain, options, context.progress)
    race = Race(pipeline.observer, gate, max_p99_us)

    requirements.require_for(toolchain.installation, plan.cases)
    first, *later = export_stages(plan)
    cases = [exported.case for exported in export(context, first)]
    with store.reading():
        groups = race.entered([], pipeline.prepare_exported(store, cases))
    left_out = dict(plan.left_out)
    for waiting in filter(None, later):
        rows, leaders = race.rows(groups), [case for case in race.first(groups) if _is_well_within(case, max_p99_us)]
        if leaders:
            context.progress.tell(f"Leading so far: {_described(leaders[0])}.")
        held_back = (case for case in waiting if case in plan.held_back)
        hopeless = {case: why for case in held_back if (why := reason_to_skip_export(case, rows, leaders))}
        if more := export_more(context, cases, [case for case in waiting if case not in hopeless]):
            eagers = [case for case in cases if case.is_eager and any(new.reference == case.reference for new in more)]
            with store.reading():
                groups = race.entered(groups, pipeline.prepare_exported(store, [*eagers, *more]))
        cases, made_targets = [*cases, *more], {case.target for case in more}
        left_out |= {str(case.target): why for case, why in hopeless.items() if case.target not in made_targets}
    with store.reading():
        result = race.run(groups)

    notes = [*_left_out_notes(left_out), *_how_to_ship(result, gate, store.shown, options)]
    budget = next((case.budget for case in cases if case.budget), None)
    return replace(result, budget=budget, left_out=left_out, notes=(*result.notes, *notes))


def reason_to_skip_export(case: Case, rows: Sequence[CaseResult], leaders: Sequence[CaseResult]) -> str | None:
    """Returns the reason why a held-back case is not worth exporting, or None if it should be exported."""
    route = route_of(case)
    assert route is not None
    alike = [row for row in rows if (row.format, row.batch) == (case.target.format, case.reference.batch)]
    usual = [None, *(usual_route.name for usual_route in FORMATS[case.target.format].routes_for(None))]
    based_on = [route.mends] if route.mends else usual
    plain_rows = (row for row in alike if not row.eager_precision and (row.route if row.pinned else None) in based_on)
    plain = max(plain_rows, key=_rate, default=None)
    if plain is None or plain.latency is None:
        return (
            f"{case.target.format} gave no file that runs"
            if plain and plain.verdict is Verdict.BROKEN and route.mends
            else None
        )
    if route.mends and plain.verdict is not Verdict.BROKEN:
        return f"{route.mends} is not beyond the budget"
    reach = _rate(plain) * (route.most_gain or 1) * ONE_ROUND_ERROR_FACTOR
    return "another case is so far ahead that it could not win" if leaders and reach < _rate(leaders[0]) else None


def _described(row: CaseResult) -> str:
    return f"{wording.target(row)} at batch {row.batch}, at {ranking.speedup_of(row):.2f}× eager"


def _is_well_within(row: CaseResult, max_p99_us: float | None) -> bool:
    """Whether the p99 is well below the limit. A case that may yet exceed it is no reason to skip another."""
    return max_p99_us is None or bool(row.latency and 1.5 * (row.latency.p99_us or max_p99_us) < max_p99_us)


def _rate(row: CaseResult) -> float:
    return (row.latency.images_per_second if row.latency else None) or 0


def _left_out_notes(left_out: Mapping[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(left_out.values()):
        yield f"Left out {', '.join(name for name, reason in left_out.items() if reason == why)}: {why}."


def _how_to_ship(result: Result, gate: Gate, artifacts: Path, options: MeasureOptions) -> Iterator[str]:
    for case in ranking.first_rank(row for row in result.cases if row.artifact and gate.can_win_tuning(row))[:1]:
        flags = [] if artifacts == Path("artifacts") else ["--artifacts", str(artifacts)]
        flags += [] if options.threads == 1 else ["--threads", str(options.threads)]
        flags += [] if options.margin_percent is None else ["--margin", f"{options.margin_percent:g}"]
        yield "To ship it:" if case.id == result.best else "The fastest case has no file. To ship the fastest file:"
        yield shlex.join(["vitbench", "ship", case.id, "--to", "shipped", *flags])
