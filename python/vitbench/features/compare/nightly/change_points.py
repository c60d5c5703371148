"""Steps in a series of logs, one value a night."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from vitbench.records.limits import NIGHTS_IN_A_ROW

BASELINE_NIGHTS, LEAST_BASELINE_NIGHTS, NOISE_NIGHTS = 10, 3, 30
DEVIATIONS_PER_CHANGE = 1.05  # For normal noise: one deviation, from the median change between two nights.


@dataclass(frozen=True)
class NightlyStep:
    index: int
    size: float
    holds: bool
    """The latest nights have not gone back, and nobody has accepted it."""
    gradual: tuple[int, int] | None = None
    """For creep, or a step that noise hid at first: the night that it is measured from, and its likeliest start."""


def find_steps(
    values: Sequence[float], least: float, deviations: float, accepted: Sequence[int] = ()
) -> list[NightlyStep]:
    """Each night is held against the ten before it, and against the first ten since a step or an accepted night."""
    moves = [abs(after - before) for before, after in pairwise(values)]
    latest, steps, start = statistics.median(values[-NIGHTS_IN_A_ROW:] or [0]), [], 0

    def is_beyond(baseline: float, index: int) -> bool:
        sign = 1 if values[index] > baseline else -1
        smallest = min(sign * (value - baseline) for value in values[index : index + NIGHTS_IN_A_ROW])
        if smallest <= least:
            return False
        end = index + NIGHTS_IN_A_ROW - 1
        window = moves[max(0, end - NOISE_NIGHTS) : end]
        # A noise that is estimated from few nights is often far too small.
        caution = (NOISE_NIGHTS / len(window)) ** 0.5
        return bool(smallest > caution * deviations * DEVIATIONS_PER_CHANGE * statistics.median(window))

    for index in range(len(values) - NIGHTS_IN_A_ROW + 1):
        if index - start < LEAST_BASELINE_NIGHTS:
            continue
        baseline, first = statistics.median(values[max(start, index - BASELINE_NIGHTS) : index]), None
        if not is_beyond(baseline, index):
            first = max([start, *(each for each in accepted if each <= index)])
            baseline = statistics.median(values[first : first + BASELINE_NIGHTS])
            if index - first <= BASELINE_NIGHTS or not is_beyond(baseline, index):
                continue
        size = statistics.median(values[index : index + NIGHTS_IN_A_ROW + 2]) - baseline
        shares = [(value - baseline) / size for value in values[first : index + NIGHTS_IN_A_ROW]]
        gradual = None if first is None else (first, first + _likeliest_start(shares))
        # Noise can date a step a night or two after the one on which it was accepted.
        shown = [(values[each] - baseline) / size > 0.5 for each in accepted if each > index - NIGHTS_IN_A_ROW]
        steps.append(NightlyStep(index, size, (latest - baseline) / size > 0.5 and not any(shown), gradual))
        start = index
    return steps


def _likeliest_start(shares: Sequence[float]) -> int:
    """Where values that go from about 0 to about 1 are best split in two. Wild ones are clipped."""
    sums = list(accumulate((min(max(share, -0.5), 1.5) for share in shares), initial=0.0))
    count = len(shares)

    def fit(split: int) -> float:
        return sums[split] ** 2 / split + (sums[-1] - sums[split]) ** 2 / (count - split)

    return max(range(1, count - NIGHTS_IN_A_ROW + 1), key=fit)
