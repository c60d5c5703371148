"""Where the marks of `tune`'s plot of speed against error go. Every position is a percentage, from the top left."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vitbench.judging.ranking import speedup_of
from vitbench.records.result import CaseResult
from vitbench.reporting import wording
from vitbench.reporting.charts import Scale

# What lies nearer to eager than this is drawn here.
_LEAST_DISTANCE = 1e-7
_LABEL_HEIGHT, _LABEL_WIDTH = 4.5, 22
_SPEEDUPS = (0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 10, 30)


@dataclass(frozen=True)
class Mark:
    case: CaseResult
    x: float
    y: float
    interval: tuple[float, float]
    label_y: float
    """Moved down where labels would cover each other."""


@dataclass(frozen=True)
class Plot:
    marks: Sequence[Mark]
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    limit: tuple[float, str] | None


@dataclass(frozen=True)
class _ErrorAxis:
    title: str
    distances: dict[str, float]
    """From eager, by id. They grow to the right."""
    limit: tuple[float, str] | None
    spell: Callable[[float], str]


def plot(cases: Sequence[CaseResult]) -> Plot | None:
    axis = _error_axis(cases)
    shown = sorted((case for case in cases if speedup_of(case) and case.id in axis.distances), key=speedup_of)[::-1]
    if not shown:
        return None
    distances = [max(axis.distances[case.id], _LEAST_DISTANCE) for case in shown]
    across = Scale.over([*distances, axis.limit and max(axis.limit[0], _LEAST_DISTANCE)], 100)
    up = Scale.over([1.0, *map(speedup_of, shown)], 1.6)
    marks: list[Mark] = []
    for case, distance in zip(shown, distances, strict=True):
        x, y = across(distance), 100 - up(speedup_of(case))
        low, high = (case.latency and case.latency.speedup_interval) or (speedup_of(case),) * 2
        above = [mark.label_y + _LABEL_HEIGHT for mark in marks if abs(mark.x - x) < _LABEL_WIDTH]
        marks.append(Mark(case, x, y, (100 - up(low), 100 - up(high)), max([y, *above])))
    powers = range(math.ceil(math.log10(across.low)), math.floor(math.log10(across.high)) + 1)
    return Plot(
        marks,
        axis.title,
        [(across(10.0**power), axis.spell(10.0**power)) for power in powers if power <= 0],
        [(100 - up(speedup), f"{speedup:g}×") for speedup in _SPEEDUPS if up.low <= speedup <= up.high],
        axis.limit and (across(axis.limit[0]), axis.limit[1]),
    )


def _error_axis(cases: Sequence[CaseResult]) -> _ErrorAxis:
    """In the unit of the budget, or else of the parity rule."""
    known = {case.id: case.parity for case in cases if case.parity}
    losses = [parity.loss for parity in known.values() if parity.loss]
    if least := next((loss.min_cosine for loss in losses if loss.min_cosine), None):
        distances = {id: 1 - parity.cosine for id, parity in known.items() if parity.cosine is not None}
        limit = 1 - least, f"budget {least}"
        return _ErrorAxis("cosine with eager, on the worst image", distances, limit, _cosine)
    if least := next((loss.min_top1 for loss in losses if loss.min_top1), None):
        shares = {id: parity.top1_agreement for id, parity in known.items() if parity.top1_agreement is not None}
        limit = 1 - least, f"budget {least}"
        return _ErrorAxis("share that keeps eager's top class", {id: 1 - shares[id] for id in shares}, limit, _cosine)
    allowed = max((parity.allowed for parity in known.values() if parity.allowed), default=None)
    distances = {id: parity.error for id, parity in known.items() if parity.error is not None}
    return _ErrorAxis("error", distances, (allowed, "allowed") if allowed else None, wording.error)


def _cosine(distance: float) -> str:
    return f"{1 - distance:.8g}"
