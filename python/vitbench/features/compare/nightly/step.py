"""The pipeline step for `--baseline`, which compares tonight's result with the stored nights."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from vitbench.core.pipeline.observing import Observer
from vitbench.core.pipeline.pipeline import BaselineStep
from vitbench.core.results import incomplete
from vitbench.core.results.nights import CaseSummary, Night
from vitbench.core.speed import latency, ratios
from vitbench.features.compare import model_checks
from vitbench.features.compare.nightly.baseline import TO_ACCEPT, Baseline, StoredNights
from vitbench.records.evidence import Group
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Comparison
from vitbench.records.limits import DEFAULT_MARGIN_PERCENT
from vitbench.records.result import CaseResult, Change, Result

_SLOWDOWN_REMEDY = f"Look at what changed on its first slow night. {TO_ACCEPT}"
_NOT_RETIMED = incomplete.incomparable(
    "it had to be timed again, and those rounds gave no ratio", "Keep a core free for vitbench, and run it again."
)


def baseline_step(stored: StoredNights) -> BaselineStep:
    return functools.partial(_compare_with_baseline, stored=stored)


def _compare_with_baseline(
    observer: Observer, groups: Sequence[Group], screened: Result, stored: StoredNights
) -> Result:
    margin, command = observer.options.margin_percent, screened.command
    if stored.accept and any(finding.kind == Kind.STALE for case in screened.cases for finding in case.findings):
        return replace(screened, notes=("Tonight is not accepted, because it is stale.",))
    baseline = Baseline.of(stored, screened.environment, DEFAULT_MARGIN_PERCENT if margin is None else margin)
    if stored.accept:
        return _accepted(screened, baseline)
    groups, slower, not_retimed = _confirmed_slower(observer, groups, screened, baseline)
    findings = {change.id: Finding(Kind.SLOWER, change.message, _SLOWDOWN_REMEDY) for change in slower}
    result = replace(screened, cases=observer.result(groups, command, findings).cases)
    tonight = Night.of(result)
    result = replace(
        result,
        changes=(*baseline.other_changes(tonight), *slower),
        notes=tuple(baseline.notes()),
    )
    result = model_checks.marked(result, baseline.model_outcomes(tonight), TO_ACCEPT)
    overall, by_id = baseline.gaps(tonight)
    return incomplete.marked(result, overall, {**dict.fromkeys(not_retimed, _NOT_RETIMED), **by_id})


def _accepted(result: Result, baseline: Baseline) -> Result:
    """Marks the result as the accepted baseline. Its changes are still listed, but none of them fails the run."""
    tonight = Night.of(result)
    slower = (baseline.slowdown(id, case, tonight.created) for id, case in tonight.cases.items())
    changes = [*baseline.other_changes(tonight), *filter(None, slower)]
    listed = (replace(change, current=False) for change in changes)
    return replace(result, accepted=True, changes=tuple(listed), notes=tuple(baseline.notes()))


def _confirmed_slower(
    observer: Observer, groups: Sequence[Group], screened: Result, baseline: Baseline
) -> tuple[list[Group], list[Change], list[str]]:
    """Retimes the cases that look slower than the baseline. Only these fresh rounds can confirm a slowdown.

    Returns the groups with those rounds, the slowdowns, and the ids of the cases that could not be timed again.
    """
    rows = {row.id: row for row in screened.cases}
    suspects = [
        tuple(
            Comparison(id, id, baseline.margin, shape=shape)
            for id in group.cases
            for shape in baseline.suspect_shapes(id, CaseSummary.of(rows[id]))
        )
        for group in groups
    ]
    confirmed, slower, not_retimed = observer.confirm(groups, suspects), [], []
    for group, comparisons in zip(confirmed, suspects, strict=True):
        for id in dict.fromkeys(comparison.key for comparison in comparisons):
            if (summary := _retimed(rows[id], group, comparisons)) is None:
                not_retimed.append(id)
            elif (slowdown := baseline.slowdown(id, summary, screened.created)) is not None:
                slower.append(slowdown)
    return confirmed, slower, not_retimed


def _retimed(row: CaseResult, group: Group, suspects: tuple[Comparison, ...]) -> CaseSummary | None:
    """Summarises a case with the speeds of the fresh rounds alone. Returns None if they lack a suspected speed."""
    fresh = [round for round in group.rounds if round.confirms == suspects]
    eager_key = eager.key if (eager := group.eager_of(group.cases[row.id])) else None
    summary = CaseSummary.of(replace(row, latency=latency.latency_of(row.id, eager_key, fresh, None, 1)))
    by_shape = {
        pair.shape: ratios.log_ratios(fresh, replace(pair, baseline=eager_key))
        for pair in suspects
        if pair.key == row.id and pair.shape and eager_key
    }
    has_lost_its_ratio = bool(CaseSummary.of(row).log_slowdowns) and not summary.log_slowdowns
    if not summary.is_timed or has_lost_its_ratio or not all(by_shape.values()):
        return None
    return replace(summary, log_slowdowns_by_shape=by_shape)
