"""`vitbench compare`: compares two stored results, which were not timed in the same rounds."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vitbench.core.results import incomplete, nights
from vitbench.core.results.nights import CaseSummary, Night
from vitbench.core.speed.ratios import tolerated_of
from vitbench.features.compare import changes, model_checks
from vitbench.records.finding import Finding, Kind
from vitbench.records.limits import ONE_ROUND_ERROR_FACTOR, TWO_RESULTS_DEVIATIONS
from vitbench.records.result import Change, Command, Release, Result

Launches = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class _SpeedChange:
    log_ratio: float
    settled: bool
    how: str


def compare(old: Result, new: Result, margin_percent: float) -> Result:
    before, after = Night.of(old), Night.of(new)
    all_changes: list[Change] = []
    model_outcomes = {id: model_checks.check_pair(before.cases.get(id), case) for id, case in after.cases.items()}
    for id in {**before.cases, **after.cases}:
        one, other = before.cases.get(id), after.cases.get(id)
        all_changes += changes.between(id, one, other, new.created)
        all_changes += model_checks.changes_in(id, model_outcomes.get(id, {}), new.created)
        all_changes += changes.costlier(id, one, other, new.created) if one and other else ()

    differences, moves = nights.differences(old.environment, new.environment), {}
    notes = [f"Between the two: {'; '.join(differences)}."] if differences else []
    notes += ["The newer holds only a part of its cases, as -k or --shard leaves it."] if new.partial else []
    if nights.incomparable(old.environment, new.environment) is None:
        moves = _speed_changes(before, after, math.log1p(margin_percent / 100))
    all_changes += [
        changes.in_speed(id, move.log_ratio, new.created, move.how) for id, move in moves.items() if move.settled
    ]
    unsettled = {id: (_unsettled(move, margin_percent),) for id, move in moves.items() if not move.settled}
    cases = tuple(
        dataclasses.replace(case, findings=case.findings + unsettled.get(case.id, ()))
        for case in map(model_checks.unmarked, new.cases)
    )
    result = Result(
        new.schema,
        new.created,
        new.environment,
        cases,
        Command.COMPARE,
        changes=tuple(all_changes),
        notes=tuple(notes),
        before=Release("before", old.environment, old.cases),
    )
    sides = {"The older result": before, "The newer result": after}
    shards = [
        incomplete.lacking_shards(name, night.missing_shards) for name, night in sides.items() if night.missing_shards
    ]
    result = model_checks.marked(result, model_outcomes)
    return incomplete.marked(result, shards, {id: gap for id in after.cases if (gap := _gap(id, before, after))})


def _gap(id: str, before: Night, after: Night) -> Finding | None:
    """Returns a finding if the case's verdict or speed could not be compared between the two results."""
    old, new = before.cases.get(id), after.cases[id]
    if old is None and not before.partial and not before.cases.keys().isdisjoint(after.cases):
        return None  # It is new.
    if old is None or old.verdict is None:
        message = "The older result has not judged it, so it was not compared."
        return incomplete.finding(message, "Compare two whole results of the same suite.")
    if not (old.is_right and new.is_right and (old.is_timed or new.is_timed)):
        return None
    if old.is_timed != new.is_timed:
        return incomplete.untimed("the newer result" if old.is_timed else "the older result")
    if why := nights.incomparable(before.environment, after.environment):
        return incomplete.incomparable(why, "Measure both on one machine, with the same settings.")
    why = changes.shape_never_timed(old, new)
    return None if why is None else incomplete.incomparable(why, "Measure both with the same range of shapes.")


def _speed_changes(before: Night, after: Night, margin: float) -> dict[str, _SpeedChange]:
    """Returns each case's speed change, against eager or in latency. Of several, it picks the most important."""
    pairs = {id: (before.cases[id], case) for id, case in after.cases.items() if id in before.cases}
    by_speedup = _shifts_beyond_margin(
        {id: (a.log_slowdowns, b.log_slowdowns) for id, (a, b) in pairs.items()}, margin, ", measured against eager"
    )
    by_latency = _shifts_beyond_margin(
        {id: (a.log_latencies, b.log_latencies) for id, (a, b) in pairs.items()}, margin, ""
    )
    both = {id: [moves[id] for moves in (by_speedup, by_latency) if id in moves] for id in pairs}
    for id, (old, new) in pairs.items():
        both[id] += _slowdowns_at_shapes(old, new, margin)
    return {id: max(moves, key=_importance) for id, moves in both.items() if moves}


def _slowdowns_at_shapes(old: CaseSummary, new: CaseSummary, margin: float) -> Iterator[_SpeedChange]:
    """Yields the slowdowns at the largest shapes. Those have too few rounds to show their noise, so it is assumed."""
    for shape in (shape for shape in new.log_slowdowns_by_shape if shape in old.log_slowdowns_by_shape):
        before, after = old.log_slowdowns_by_shape[shape], new.log_slowdowns_by_shape[shape]
        error = math.log(ONE_ROUND_ERROR_FACTOR) * math.sqrt(1 / len(before) + 1 / len(after))
        if (shift := statistics.median(after) - statistics.median(before)) > margin:
            yield _SpeedChange(shift, shift > margin + error, changes.at_shape(shape))


def _importance(move: _SpeedChange) -> tuple[bool, bool, float]:
    """Ranks a slowdown above a speedup, then a settled change above an unsettled one, and then by size."""
    return move.log_ratio > 0, move.settled, abs(move.log_ratio)


def _shifts_beyond_margin(launches: Mapping[str, Launches], margin: float, how: str) -> dict[str, _SpeedChange]:
    """Returns the shifts beyond the margin. Launches can agree by luck, so noise is at least the median case's."""
    measured = {id: sides for id, sides in launches.items() if all(sides)}
    deviations = {
        id: deviation for id, sides in measured.items() if (deviation := _pooled_deviation(sides)) is not None
    }
    usual = statistics.median(deviations.values()) if deviations else math.inf
    shifts = {id: statistics.fmean(new) - statistics.fmean(old) for id, (old, new) in measured.items()}
    return {
        id: _SpeedChange(shift, abs(shift) > TWO_RESULTS_DEVIATIONS * max(deviations.get(id, 0), usual), how)
        for id, shift in shifts.items()
        if abs(shift) > margin
    }


def _pooled_deviation(sides: Launches) -> float | None:
    freedom = sum(len(side) - 1 for side in sides)
    return math.sqrt(sum(len(side) * statistics.pvariance(side) for side in sides) / freedom) if freedom else None


def _unsettled(move: _SpeedChange, margin_percent: float) -> Finding:
    """A change that noise may explain passes, unless it is a slowdown of three margins or more."""
    message = f"It takes {math.exp(move.log_ratio):.3f}× the time{move.how}, but noise could explain that."
    remedy = "Give both runs more --rounds, or have the newer one timed again with --baseline."
    kind = Kind.INCOMPLETE if move.log_ratio > tolerated_of(margin_percent) else Kind.INCONCLUSIVE
    return Finding(kind, message, remedy)
