"""Where the labelled marks of a plot go. Every position is a percentage, from the top left."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vitbench.core.presenting.charts import Scale

_LABEL_HEIGHT, _LABEL_WIDTH = 4.5, 22
_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9))
_LEAST_TICKS = 3


@dataclass(frozen=True)
class Point:
    label: str
    tone: str
    x: float
    y: float
    interval: tuple[float, float] | None = None
    """Of y."""


@dataclass(frozen=True)
class PlotAxis:
    """Logarithmic."""

    title: str
    spell: Callable[[float], str]
    least_span: float
    """From its lowest value to its highest, as a ratio."""
    always: float | None = None
    """A value that it shows whatever the points are."""


@dataclass(frozen=True)
class Mark:
    label: str
    tone: str
    x: float
    y: float
    interval: tuple[float, float]
    label_y: float
    """Moved down where labels would cover each other."""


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


def laid_out(
    name: str, points: Sequence[Point], x_axis: PlotAxis, y_axis: PlotAxis, limit: str = "", *, is_a_path: bool = False
) -> Plot | None:
    """`limit` labels a line at the value that the x axis always shows."""
    if not points:
        return None
    across = Scale.over([x_axis.always, *(each.x for each in points)], x_axis.least_span)
    up = Scale.over([y_axis.always, *(each.y for each in points)], y_axis.least_span)
    marks: list[Mark] = []
    for point in sorted(points, key=lambda each: -each.y):
        x, y, (low, high) = across(point.x), 100 - up(point.y), point.interval or (point.y, point.y)
        above = [mark.label_y + _LABEL_HEIGHT for mark in marks if abs(mark.x - x) < _LABEL_WIDTH]
        marks.append(Mark(point.label, point.tone, x, y, (100 - up(low), 100 - up(high)), max([y, *above])))
    return Plot(
        name,
        marks,
        x_axis.title,
        y_axis.title,
        [(across(each), x_axis.spell(each)) for each in _ticks(across)],
        [(100 - up(each), y_axis.spell(each)) for each in _ticks(up)],
        (across(x_axis.always), limit) if x_axis.always else None,
        is_a_path,
    )


def _ticks(scale: Scale) -> list[float]:
    powers = range(math.floor(math.log10(scale.low)), math.floor(math.log10(scale.high)) + 1)
    every = [[step * 10.0**power for power in powers for step in steps] for steps in _STEPS]
    inside = [[each for each in ticks if scale.low <= each <= scale.high] for ticks in every]
    return next((ticks for ticks in inside if len(ticks) >= _LEAST_TICKS), inside[-1])


LEAST_DISTANCE = 1e-7
"""What lies nearer to eager than this is drawn here."""


def share_axis(title: str, least: float | None) -> PlotAxis:
    """Of a cosine or a share, by its distance from 1."""
    return PlotAxis(title, lambda distance: f"{1 - distance:.8g}", 30, least and max(1 - least, LEAST_DISTANCE))
