"""Decides whether a case is slow, from one log latency ratio per round. docs/method.md gives the reasons."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vitbench.core.speed.estimates import Estimate, benjamini_hochberg, share_of_alpha
from vitbench.records.launch import Comparison, Grouping, Observation, Round
from vitbench.records.limits import ALPHA, BETWEEN_RUNS, ONE_ROUND_ERROR_FACTOR, TOLERATED_MARGINS
from vitbench.records.result import Ratio

Turns = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Speed:
    log_ratio: float
    interval: tuple[float, float] | None
    """The 90% interval, corrected for all the looks that were taken. None after a single round."""
    limit: float
    rounds: int
    slow: bool = False
    cleared: bool = False
    """Whether the case is shown to be within its limit."""
    cause: str | None = None
    """What in its file explains the time that it loses, and how to mend that."""
    tolerated: float = math.inf
    """The log ratio that the interval must rule out, for an unsettled case to pass."""

    @property
    def upper_bound(self) -> float:
        return self.interval[1] if self.interval else self.log_ratio + math.log(ONE_ROUND_ERROR_FACTOR)

    @property
    def is_too_uncertain(self) -> bool:
        """Whether it is unsettled, and might be so far beyond its limit that it has not been checked at all."""
        return not self.is_settled and self.upper_bound > self.tolerated

    @property
    def looks_right(self) -> bool:
        return self.log_ratio <= self.limit and not self.is_too_uncertain

    @property
    def is_settled(self) -> bool:
        return self.slow or self.cleared

    @property
    def is_at_its_limit(self) -> bool:
        """Whether the ratio is closer to its limit than runs are to each other, so that more rounds cannot help."""
        if self.interval is None or self.is_settled:
            return False
        within_the_run = math.sqrt(max(0, (self.interval[1] - self.log_ratio) ** 2 - BETWEEN_RUNS**2))
        return abs(self.log_ratio - self.limit) + within_the_run < BETWEEN_RUNS

    @property
    def ratio(self) -> Ratio:
        ends = self.interval and (round(math.exp(self.interval[0]), 4), round(math.exp(self.interval[1]), 4))
        return Ratio(round(math.exp(self.log_ratio), 4), ends or None)


def limit_of(margin_percent: float, min_speedup: float | None = None) -> float:
    """Returns the log latency ratio above which a case is slow."""
    return math.log1p(margin_percent / 100) if min_speedup is None else -math.log(min_speedup)


def tolerated_of(margin_percent: float, min_speedup: float | None = None) -> float:
    """Returns the log latency ratio that the interval of an unsettled case must rule out."""
    return (
        limit_of(margin_percent, min_speedup) + limit_of(TOLERATED_MARGINS * margin_percent) - limit_of(margin_percent)
    )


def pooled(turns: Turns) -> list[float]:
    return [sample for turn in turns for sample in turn]


def paired_log_ratio(turns: Turns, other: Turns) -> float:
    """Returns the median log latency ratio of paired turns, which ran under the same machine conditions."""
    pairs = zip(map(statistics.median, turns), map(statistics.median, other), strict=True)
    return statistics.median(math.log(turn_us / other_us) for turn_us, other_us in pairs)


def log_ratio(launch: Observation, baseline: Observation, grouping: Grouping) -> float | None:
    """Returns the log of a launch's latency over its baseline's. Graph replays count only if both were captured."""
    if launch.failure or baseline.failure or not launch.turns or not baseline.turns:
        return None
    if launch.is_too_busy or baseline.is_too_busy:
        return None
    graphs = launch.replays and baseline.replays
    turns, other = (launch.replays, baseline.replays) if graphs else (launch.turns, baseline.turns)
    if grouping is Grouping.ALONE:
        return math.log(statistics.median(pooled(turns)) / statistics.median(pooled(other)))
    return paired_log_ratio(turns, other)


def launch_pairs(
    rounds: Iterable[Round], comparison: Comparison
) -> Iterator[tuple[Observation, Observation, Grouping]]:
    """Yields what the case and its baseline showed at the comparison's shape, in each round that had both."""
    for rnd in rounds:
        for group in rnd.groups:
            pair = [group.get(comparison.key), group.get(comparison.baseline)]
            if comparison.shape is not None:
                pair = [launch and launch.at_shapes.get(comparison.shape) for launch in pair]
            if pair[0] is not None and pair[1] is not None:
                yield pair[0], pair[1], rnd.grouping


def log_ratios(rounds: Iterable[Round], comparison: Comparison) -> list[float]:
    return [ratio for pair in launch_pairs(rounds, comparison) if (ratio := log_ratio(*pair)) is not None]


def decide_sequentially(ratios: Mapping[Comparison, Sequence[float]], first_look: int) -> dict[Comparison, Speed]:
    """Tests each comparison after every round from `first_look` on. Either error rate stays within 5% overall."""
    looks = {
        comparison: _sequential_test(values, comparison.limit, first_look)
        for comparison, values in ratios.items()
        if values
    }
    slow = benjamini_hochberg({comparison: p_slow for comparison, (p_slow, cleared) in looks.items() if not cleared})
    speeds = {}
    for comparison, (_, cleared) in looks.items():
        values, limit = ratios[comparison], comparison.limit
        if len(values) < 2:
            speeds[comparison] = Speed(values[0], None, limit, 1, tolerated=comparison.tolerated)
            continue
        estimate, share = Estimate.of(values, BETWEEN_RUNS), share_of_alpha(max(len(values), first_look), first_look)
        speeds[comparison] = Speed(
            estimate.mean,
            estimate.interval(ALPHA * share),
            limit,
            len(values),
            comparison in slow,
            cleared,
            tolerated=comparison.tolerated,
        )
    return speeds


def _sequential_test(ratios: Sequence[float], limit: float, first_look: int) -> tuple[float, bool]:
    """Returns the p-value for the case being slow, and whether it was first shown to be within the limit."""
    p_slow = 1.0
    for rounds in range(first_look, len(ratios) + 1):
        p_beyond, share = Estimate.of(ratios[:rounds], BETWEEN_RUNS).p_beyond(limit), share_of_alpha(rounds, first_look)
        if 1 - p_beyond <= ALPHA * share and p_slow > ALPHA:
            return 1.0, True
        p_slow = min(p_slow, p_beyond / share)
    return p_slow, False
