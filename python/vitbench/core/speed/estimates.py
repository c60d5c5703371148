"""Computes statistics over a few rounds. Each round gives one value, the log of a latency ratio."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from vitbench.records.limits import ALPHA, CONFIRMING_ROUNDS, TRIM

K = TypeVar("K")


@dataclass(frozen=True)
class Estimate:
    """A trimmed mean, with Tukey and McLaughlin's standard error. An outlying round moves neither."""

    mean: float
    error: float
    freedom: int
    shared: float = 0.0
    """How far all the values may be off together. It widens every interval and test, as an independent error does."""

    @classmethod
    def of(cls, values: Sequence[float], shared: float = 0.0) -> "Estimate":
        count, cut = len(values), int(TRIM * len(values))
        kept = sorted(values)[cut : count - cut]
        winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
        error = statistics.stdev(winsorised) * math.sqrt((count - 1) / (len(kept) * (len(kept) - 1)))
        return cls(statistics.fmean(kept), max(error, 1e-12), len(kept) - 1, shared)

    def p_beyond(self, limit: float) -> float:
        """Returns the p-value of a one-sided t-test that the true mean is above `limit`."""
        from scipy.special import stdtr

        gap = limit - self.mean
        return float(stdtr(self.freedom, math.copysign(math.sqrt(max(0, gap**2 - self.shared**2)), gap) / self.error))

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Returns the confidence interval of the mean. Each end is a one-sided test at `alpha`."""
        from scipy.special import stdtrit

        reach = math.hypot(float(stdtrit(self.freedom, 1 - alpha)) * self.error, self.shared)
        return self.mean - reach, self.mean + reach


def share_of_alpha(rounds: int, first_look: int) -> float:
    """Returns the share of alpha that a sequential test spends on its look after `rounds`. All shares add up to 1.

    The look after the confirming rounds may be the last that a slow case gets, so a quarter is kept for it.
    """
    if rounds == first_look:
        return 0.5
    return 0.25 * first_look / (rounds * (rounds - 1)) + 0.25 * (rounds == first_look + CONFIRMING_ROUNDS)


def benjamini_hochberg(p_values: Mapping[K, float]) -> set[K]:
    if not p_values:
        return set()
    from scipy.stats import false_discovery_control

    adjusted = false_discovery_control(list(p_values.values()))
    return {key for key, p_value in zip(p_values, adjusted, strict=True) if p_value <= ALPHA}
