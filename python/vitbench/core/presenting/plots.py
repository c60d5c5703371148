"""Lays out the labelled points of a plot. Every position is a percentage, from the top left."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vitbench.core.presenting.charts import Scale

_LABEL_HEIGHT, _LABEL_WIDTH = 4.5, 22
_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9))
_MIN_TICKS = 3


@dataclass(frozen=True)
class Point:
    label: str
    tone: str
    x: float
    y: float
    interval: tuple[float, float] | None = None
    """The lower and upper bounds of y."""


@dataclass(frozen=True)
class PlotAxis:
    """A logarithmic axis. `spell` formats its tick values."""

    title: str
    spell: Callable[[float], str]
    least_span: float
    """The smallest ratio that its highest value may have to its lowest."""
    always: float | None = None
    """A value that the axis includes, whatever the points are."""


@dataclass(frozen=True)
class Mark:
    label: str
    tone: str
    x: float
    y: float
    interval: tuple[float, float]
    label_y: float
    """The label's y, which is moved down where labels would overlap."""


@dataclass(frozen=True)
class Plot:
    name: str
    marks: Sequence[Mark]
    x_title: str
    y_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    limit: tuple[float, str] | None
    is_a_path: bool


def lay_out_plot(
    name: str, points: Sequence[Point], x_axis: PlotAxis, y_axis: PlotAxis, limit: str = "", *, is_a_path: bool = False
) -> Plot | None:
    """Positions the points, labels and ticks of a plot. `limit` labels a vertical line at `x_axis.always`."""
    if not points:
        return None
    x_scale = Scale.over([x_axis.always, *(point.x for point in points)], x_axis.least_span)
    y_scale = Scale.over([y_axis.always, *(point.y for point in points)], y_axis.least_span)
    marks: list[Mark] = []
    for point in sorted(points, key=lambda point: -point.y):
        x, y, (low, high) = x_scale(point.x), 100 - y_scale(point.y), point.interval or (point.y, point.y)
        above = [mark.label_y + _LABEL_HEIGHT for mark in marks if abs(mark.x - x) < _LABEL_WIDTH]
        marks.append(Mark(point.label, point.tone, x, y, (100 - y_scale(low), 100 - y_scale(high)), max([y, *above])))
    return Plot(
        name,
        marks,
        x_axis.title,
        y_axis.title,
        [(x_scale(tick), x_axis.spell(tick)) for tick in _ticks(x_scale)],
        [(100 - y_scale(tick), y_axis.spell(tick)) for tick in _ticks(y_scale)],
        (x_scale(x_axis.always), limit) if x_axis.always else None,
        is_a_path,
    )


def _ticks(scale: Scale) -> list[float]:
    """Returns the coarsest set of round values that puts enough ticks on the scale."""
    powers = range(math.floor(math.log10(scale.low)), math.floor(math.log10(scale.high)) + 1)
    candidates = [[step * 10.0**power for power in powers for step in steps] for steps in _STEPS]
    inside = [[tick for tick in ticks if scale.low <= tick <= scale.high] for ticks in candidates]
    return next((ticks for ticks in inside if len(ticks) >= _MIN_TICKS), inside[-1])


LEAST_DISTANCE = 1e-7
"""A smaller distance from eager is drawn as this one."""


def share_axis(title: str, least: float | None) -> PlotAxis:
    """Returns an axis that plots a cosine or a fraction by its distance from 1, and includes the budget `least`."""
    return PlotAxis(title, lambda distance: f"{1 - distance:.8g}", 30, least and max(1 - least, LEAST_DISTANCE))
