"""Screen, then confirm. Every figure is the log of a latency ratio, one a round. docs/timing.md gives the reasons."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vitbench.records.launch import Comparison, Grouping, Observation, Round
from vitbench.records.result import Ratio

CONFIRMING_ROUNDS = 10
ALPHA, TRIM = 0.05, 0.2

Turns = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Speed:
    log_ratio: float
    interval: tuple[float, float] | None
    """90%, so that each end is a one-sided test at 0.05. One round gives none."""
    limit: float
    rounds: int
    slow: bool = False

    @property
    def cleared(self) -> bool:
        return self.interval is not None and self.interval[1] <= self.limit

    @property
    def ratio(self) -> Ratio:
        ends = self.interval and (round(math.exp(self.interval[0]), 4), round(math.exp(self.interval[1]), 4))
        return Ratio(round(math.exp(self.log_ratio), 4), ends or None)


def limit_of(margin_percent: float, min_speedup: float | None = None) -> float:
    return math.log1p(margin_percent / 100) if min_speedup is None else -math.log(min_speedup)


def pooled(turns: Turns) -> list[float]:
    return [sample for turn in turns for sample in turn]


def turn_against_turn(own: Turns, other: Turns) -> float:
    """Neighbouring turns met the same machine."""
    pairs = zip(map(statistics.median, own), map(statistics.median, other), strict=True)
    return statistics.median(math.log(own_us / other_us) for own_us, other_us in pairs)


def log_ratio(launch: Observation, baseline: Observation, grouping: Grouping) -> float | None:
    """Like against like: graphs count only where both were captured."""
    if launch.failure or baseline.failure or not launch.turns or not baseline.turns:
        return None
    graphs = launch.replays and baseline.replays
    own, other = (launch.replays, baseline.replays) if graphs else (launch.turns, baseline.turns)
    if grouping is Grouping.ALONE:
        return math.log(statistics.median(pooled(own)) / statistics.median(pooled(other)))
    return turn_against_turn(own, other)


def log_ratios(rounds: Iterable[Round], comparison: Comparison) -> list[float]:
    ratios = (
        log_ratio(group[comparison.key], group[comparison.baseline], taken.grouping)
        for taken in rounds
        for group in taken.groups
        if comparison.key in group and comparison.baseline in group
    )
    return [ratio for ratio in ratios if ratio is not None]


def is_suspect(screening: Sequence[float], limit: float) -> bool:
    return bool(screening) and statistics.median(screening) > limit


def decide(
    screening: Mapping[Comparison, Sequence[float]], confirmation: Mapping[Comparison, Sequence[float]]
) -> dict[Comparison, Speed]:
    """Only a suspect's fresh rounds can make it slow: the rounds that picked it are biased by the picking."""
    tested = {comparison: _Estimate.of(ratios) for comparison, ratios in confirmation.items() if len(ratios) > 1}
    slow = _benjamini_hochberg(
        {comparison: estimate.p_beyond(comparison.limit) for comparison, estimate in tested.items()}
    )
    speeds = {}
    for comparison, ratios in screening.items():
        if comparison in tested:
            estimate, rounds = tested[comparison], len(confirmation[comparison])
            speeds[comparison] = Speed(estimate.mean, estimate.interval(), comparison.limit, rounds, comparison in slow)
        elif ratios:
            interval = _Estimate.of(ratios).interval() if len(ratios) > 1 else None
            speeds[comparison] = Speed(statistics.median(ratios), interval, comparison.limit, len(ratios))
    return speeds


@dataclass(frozen=True)
class _Estimate:
    """A trimmed mean, with Tukey and McLaughlin's standard error. A wild round moves neither."""

    mean: float
    error: float
    freedom: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "_Estimate":
        count, cut = len(values), int(TRIM * len(values))
        kept = sorted(values)[cut : count - cut]
        winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
        error = statistics.stdev(winsorised) * math.sqrt((count - 1) / (len(kept) * (len(kept) - 1)))
        return cls(statistics.fmean(kept), max(error, 1e-12), len(kept) - 1)

    def p_beyond(self, limit: float) -> float:
        from scipy.special import stdtr

        return float(stdtr(self.freedom, (limit - self.mean) / self.error))

    def interval(self) -> tuple[float, float]:
        from scipy.special import stdtrit

        reach = float(stdtrit(self.freedom, 1 - ALPHA)) * self.error
        return self.mean - reach, self.mean + reach


def _benjamini_hochberg(p_values: Mapping[Comparison, float]) -> set[Comparison]:
    ranked = sorted(p_values, key=p_values.__getitem__)
    passing = [rank for rank, key in enumerate(ranked, start=1) if p_values[key] <= ALPHA * rank / len(ranked)]
    return set(ranked[: max(passing, default=0)])
