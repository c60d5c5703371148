"""Holds each value to an error that suits its own size, so that large values hide no small ones.

docs/parity.md gives the reasons.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from vitbench.records.launch import Band
from vitbench.records.words import Precision

FACTOR, FEW_VALUES_FACTOR, FEW_VALUES = 3, 6, 32
PEAK_FLOORS = 10
ENOUGH_INEXACT_VALUES = 12
LOUD = 4
STRAY = 3

_FLOAT32_EPSILON = 2.0**-23
_EPSILON = {Precision.FLOAT16: 2.0**-10, Precision.BFLOAT16: 2.0**-7}
# Below these, hardware may round to zero.
_SMALLEST_NORMAL = {Precision.FLOAT16: 2.0**-14}
_SMALLEST_NORMAL_FLOAT32 = 2.0**-126


@dataclass(frozen=True)
class _Level:
    """How far eager lies from the truth at one magnitude."""

    error: float = 0.0
    peak_error: float = 0.0

    def or_worse(self, band: Band, weight: float) -> "_Level":
        return _Level(max(self.error, weight * band.error), max(self.peak_error, weight * band.peak_error))


@dataclass(frozen=True, eq=False)
class BandBounds:
    """Of one output."""

    levels: Mapping[int, _Level]
    """By exponent, over the probes that set the bound."""
    inexact: Mapping[int, int]
    own: Mapping[int, Mapping[int, Band]]
    """Eager's bands, by probe and exponent."""
    usual_peaks: Mapping[int, float]
    """By exponent, eager's worst value in the median probe."""
    floor: float
    headroom: float
    """How many times eager's error the floor allows the output as a whole."""
    negligible: float
    _nearby: dict[int, _Level] = field(default_factory=dict)

    @classmethod
    def of(
        cls, eager: Mapping[int, Sequence[Band]], setting: Sequence[int], precision: Precision, eager_error: float
    ) -> "BandBounds":
        """`setting` are the probes that set the bound."""
        sizes = {probe: _size(eager[probe]) for probe in setting if eager.get(probe)}
        usual = statistics.median(sizes.values()) if sizes else 0.0
        levels: dict[int, _Level] = {}
        inexact: dict[int, int] = {}
        peaks: dict[int, list[float]] = {}
        for probe, size in sizes.items():
            # The small values of a loud answer have loud errors, which must not excuse the other answers.
            weight = min(1.0, LOUD * usual / size) if size and usual else 1.0
            for band in eager[probe]:
                levels[band.exponent] = levels.get(band.exponent, _Level()).or_worse(band, weight)
                inexact[band.exponent] = inexact.get(band.exponent, 0) + band.inexact
                peaks.setdefault(band.exponent, []).append(band.peak_error)
        largest = max((band.size for probe in sizes for band in eager[probe]), default=0.0)
        return cls(
            levels,
            inexact,
            {probe: {band.exponent: band for band in bands} for probe, bands in eager.items()},
            {exponent: statistics.median(own) for exponent, own in peaks.items()},
            precision.floor,
            precision.floor / max(eager_error, _EPSILON.get(precision, _FLOAT32_EPSILON)),
            max(_SMALLEST_NORMAL.get(precision, _SMALLEST_NORMAL_FLOAT32), 2 * _FLOAT32_EPSILON * min(1.0, largest)),
        )

    def beyond(
        self, bands: Sequence[Band], probe: int | None, leeway: float, may_stray: bool = False
    ) -> tuple[Band, float, float] | None:
        """The band that goes furthest past its bound, with its error and what is allowed."""
        found = []
        for band in bands:
            level, error = self._level(band.exponent, probe), band.error
            if (loud_error := self._error_of_a_stray(band, probe, may_stray)) > level.peak_error:
                level, error = replace(level, peak_error=loud_error), _without_its_worst(band)
            factor = max(self.headroom, FEW_VALUES_FACTOR if band.values < FEW_VALUES else FACTOR)
            allowed = max(factor * level.error, self.floor * band.size, self.negligible)
            peak_allowed = max(
                2 * factor * level.peak_error,
                PEAK_FLOORS * self.floor * 16.0 ** (band.exponent + 1),
                2 * self.negligible,
            )
            found += [(band, error, allowed), (band, band.peak_error, peak_allowed)]
        worst = max(found, key=lambda each: each[1] / each[2], default=None)
        return worst if worst and worst[1] > leeway * worst[2] else None

    def _error_of_a_stray(self, band: Band, probe: int | None, may_stray: bool) -> float:
        """One of the large values may come out small by chance, with a large value's error.

        Eager's own mostly shows that. `may_stray` allows for the one answer in which eager hit that value by luck.
        """
        own, exponent = self.own.get(probe, {}) if probe is not None else {}, band.exponent
        loud = max((each.peak_error for each in own.values() if each.exponent > exponent), default=0.0)
        is_shown = exponent in own and own[exponent].peak_error > STRAY * self.usual_peaks.get(exponent, math.inf)
        is_possible = may_stray and band.values >= ENOUGH_INEXACT_VALUES and band.peak_error <= loud
        return loud if is_shown or is_possible else 0.0

    def _level(self, exponent: int, probe: int | None) -> _Level:
        if exponent not in self._nearby:
            self._nearby[exponent] = self._from_nearby_bands(exponent)
        level = self._nearby[exponent]
        for band in self.own.get(probe, {}).values() if probe is not None else ():
            # Whatever rounding did to this answer's smaller values, it may do to these.
            level = level.or_worse(band, 1.0) if band.exponent <= exponent else level
        return level

    def _from_nearby_bands(self, exponent: int) -> _Level:
        """Where eager has too few inexact values at a magnitude to tell, those nearest to it count too.

        An error may stay the same at every magnitude, as in a sum, or grow with it. The larger is assumed.
        """
        error = peak_error = seen = 0.0
        for other in sorted(self.levels, key=lambda other: (abs(other - exponent), other)):
            # What was smaller by far, or zero, tells nothing of how its error would grow.
            growth = 16.0 ** min(2, max(0, exponent - other))
            error = max(error, growth * self.levels[other].error)
            peak_error = max(peak_error, growth * self.levels[other].peak_error)
            if (seen := seen + self.inexact[other]) >= ENOUGH_INEXACT_VALUES:
                break
        return _Level(error, peak_error)


def _without_its_worst(band: Band) -> float:
    return math.sqrt(max(0.0, band.values * band.error**2 - band.peak_error**2) / max(1, band.values - 1))


def _size(bands: Sequence[Band]) -> float:
    return math.sqrt(sum(band.values * band.size**2 for band in bands) / sum(band.values for band in bands))
