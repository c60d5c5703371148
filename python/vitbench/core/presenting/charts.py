"""Computes the positions in the HTML report's charts. Every position is a percentage of its chart."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vitbench.records.result import CaseResult, Change, Release, Shift, Track

_BINS = 48
_MAX_MAGNITUDE = 1e30  # Larger values are drawn at the edge, because a scale that held them would overflow.


@dataclass(frozen=True)
class Scale:
    """Maps a value to a position from 0 to 100. It is logarithmic, because everything that is drawn is a ratio."""

    low: float
    high: float

    @classmethod
    def over(cls, values: Iterable[float | None], min_ratio: float = 1.1) -> "Scale":
        """Returns a padded scale that covers the values, and whose `high / low` is at least `min_ratio`."""
        drawable = [value for value in values if value and 1 / _MAX_MAGNITUDE < value < _MAX_MAGNITUDE] or [1.0]
        low, high = min(drawable), max(drawable)
        padding = max(min_ratio / (high / low), (high / low) ** 0.16) ** 0.5
        return cls(low / padding, high * padding)

    def __call__(self, value: float) -> float:
        share = math.log(min(max(value, self.low), self.high) / self.low) / math.log(self.high / self.low)
        return round(100 * share, 2)


def samples_of(case: CaseResult) -> list[float]:
    return sorted(sample for launch in (case.latency.launches if case.latency else ()) for sample in launch.wall_us)


def latency_scale(cases: Sequence[CaseResult]) -> Scale:
    """Returns the scale for latencies. It omits each case's slowest 2%, or one stall would flatten the rest."""
    ends = [(samples[0], samples[len(samples) * 98 // 100]) for samples in map(samples_of, cases) if samples]
    return Scale.over(end for pair in ends for end in pair)


def speedup_scale(cases: Sequence[CaseResult]) -> Scale:
    latencies = [case.latency for case in cases if case.latency]
    ends = [
        end for timing in latencies for end in (timing.speedup, timing.least_speedup, *(timing.speedup_interval or ()))
    ]
    return Scale.over([1.0, *ends], 1.2)


def ratio_scale(releases: Sequence[Release], cases: Sequence[CaseResult]) -> Scale:
    ratios = [release.ratios[case.id] for release in releases for case in cases if case.id in release.ratios]
    return Scale.over([1.0, *(end for ratio in ratios for end in (ratio.value, *(ratio.interval or ())))], 1.2)


def error_scale(cases: Sequence[CaseResult]) -> Scale:
    return Scale.over(
        (value for case in cases if case.parity for value in (case.parity.error, case.parity.allowed)), 100
    )


def density(case: CaseResult, scale: Scale) -> str:
    """Returns the SVG points that outline a smoothed histogram of the case's latency samples."""
    counts = [0] * (_BINS + 3)
    for sample in samples_of(case):
        if sample <= scale.high:
            counts[1 + round(scale(sample) * _BINS / 100)] += 1
    smooth = [left + 2 * middle + right for left, middle, right in zip(counts, counts[1:], counts[2:], strict=False)]
    tallest = max(smooth) or 1
    return " ".join(
        [
            "0,100",
            *(f"{100 * index / _BINS:.1f},{100 - 95 * count / tallest:.0f}" for index, count in enumerate(smooth)),
            "100,100",
        ]
    )


@dataclass(frozen=True)
class Line:
    points: str
    scale: Scale
    last: float
    steps: Sequence[tuple[float, Change]]


def line(track: Track, values: Sequence[float | None], changes: Iterable[Change]) -> Line | None:
    """Lays out one case's values over the nights as an SVG line, and marks where it sped up, slowed or broke."""
    known = [(index, value) for index, value in enumerate(values) if value]
    if not known:
        return None
    scale, width = Scale.over(values), max(1, len(values) - 1)
    steps = [
        (round(100 * (track.created.index(change.since) - 0.5) / width, 2), change)
        for change in changes
        if (change.id, change.machine) == (track.id, track.machine)
        and change.change in (Shift.SLOWER, Shift.FASTER, Shift.BROKE)
        and change.since is not None
        and change.since in track.created
    ]
    return Line(
        " ".join(f"{100 * index / width:.1f},{100 - scale(value):.1f}" for index, value in known),
        scale,
        known[-1][1],
        steps,
    )
