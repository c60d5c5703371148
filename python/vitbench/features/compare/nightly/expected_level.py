"""The expected value of one measurement of a case, from earlier nights. Values are logarithms, and higher is worse."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vitbench.features.compare.nightly.change_points import BASELINE_NIGHTS, DEVIATIONS_PER_CHANGE, NOISE_NIGHTS

_MAD_TO_DEVIATION, _MEDIAN_TO_MEAN_ERROR = 1.4826, 1.25


@dataclass(frozen=True)
class NightlyLimit:
    margin: float
    deviations: float = 0.0
    """How many times the noise is allowed on top of the margin."""
    nights_for_noise: int = 0
    """The number of night-to-night changes needed to estimate the noise, where the launches do not show it."""


@dataclass(frozen=True)
class Reading:
    created: str
    launches: Sequence[float]
    accepted: bool = False
    confirmed_worse: bool = False

    @property
    def value(self) -> float:
        return statistics.median(self.launches)

    @property
    def error(self) -> float:
        return _MEDIAN_TO_MEAN_ERROR * _MAD_TO_DEVIATION * _mad(self.launches) / math.sqrt(len(self.launches))


@dataclass(frozen=True)
class Excess:
    size: float
    accepted_on: str | None
    """The accepted night's date, if the value exceeds only that night's limit, as after a slow drift."""


@dataclass(frozen=True)
class Level:
    """A measurement's expected value and noise. Nights beyond the limit update neither, so retries cannot shift it."""

    rule: NightlyLimit
    accepted: Reading
    values: tuple[float, ...]
    """The values of the latest good nights."""
    errors: tuple[float, ...]
    """The standard error of each value."""
    moves: tuple[float, ...] = ()
    """The change from each good night to the next."""
    worse_since: str | None = None

    @classmethod
    def of(cls, readings: Iterable[Reading], rule: NightlyLimit) -> "Level | None":
        """Builds the level from readings, oldest first. The first reading counts as accepted."""
        level = None
        for reading in readings:
            if level is None or reading.accepted:
                level = cls(rule, reading, (reading.value,), (reading.error,), level.moves if level else ())
            else:
                level = level._updated_with(reading)
        return level

    def excess(self, value: float, *, was_worse: bool = False) -> Excess | None:
        """Returns how far `value` is above the recent median or the accepted night, or None if within the limits."""
        if len(self.moves) < self.rule.nights_for_noise:
            return None
        allowance = self.rule.deviations * self._noise()
        # The accepted night is one night, and so as noisy as tonight. The median of several is not.
        bases = [(statistics.median(self.values), 1.0, None), (self.accepted.value, 1.5, self.accepted.created)]
        for base, weight, accepted_on in bases:
            limit = self.rule.margin + weight * allowance
            if was_worse or self.worse_since:  # Or a case near its limit would pass on a lucky retry.
                limit = max(self.rule.margin, limit / 2)
            if value - base > limit:
                return Excess(value - base, accepted_on)
        return None

    def _updated_with(self, reading: Reading) -> "Level":
        """Returns the level updated with one more night. A night beyond the limit only sets `worse_since`."""
        value = reading.value
        if self.excess(value, was_worse=reading.confirmed_worse):
            return replace(self, worse_since=self.worse_since or reading.created)
        return Level(
            self.rule,
            self.accepted,
            (*self.values, value)[-BASELINE_NIGHTS:],
            (*self.errors, reading.error)[-BASELINE_NIGHTS:],
            (*self.moves, value - self.values[-1])[-NOISE_NIGHTS:],
        )

    def _noise(self) -> float:
        """Estimates the noise. Changes are centred on their median, or a steady drift would hide itself as noise."""
        between = DEVIATIONS_PER_CHANGE * _mad(self.moves) if self.moves else 0.0
        # A noise that is estimated from few nights is often far too small.
        caution = math.sqrt(NOISE_NIGHTS / len(self.moves)) if self.rule.nights_for_noise else 1.0
        return max(caution * between, statistics.median(self.errors))


def _mad(values: Sequence[float]) -> float:
    centre = statistics.median(values)
    return statistics.median(abs(value - centre) for value in values)
