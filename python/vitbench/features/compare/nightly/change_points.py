"""Finds step changes in a series of logarithms, with one value per night."""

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
    """Whether the step persists in the latest nights and has not been accepted."""
    gradual: tuple[int, int] | None = None
    """For a drift, or a step that noise hid at first, the index that it is measured from and its likeliest start."""


def find_steps(
    values: Sequence[float], least: float, deviations: float, accepted: Sequence[int] = ()
) -> list[NightlyStep]:
    """Finds steps by comparing each night with the ten before it, and the first ten since a step or an acceptance."""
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
            first = max([start, *(night for night in accepted if night <= index)])
            baseline = statistics.median(values[first : first + BASELINE_NIGHTS])
            if index - first <= BASELINE_NIGHTS or not is_beyond(baseline, index):
                continue
        size = statistics.median(values[index : index + NIGHTS_IN_A_ROW + 2]) - baseline
        shares = [(value - baseline) / size for value in values[first : index + NIGHTS_IN_A_ROW]]
        gradual = None if first is None else (first, first + _likeliest_start(shares))
        # Noise can date a step a night or two after the one on which it was accepted.
        accepted_after_step = [
            (values[night] - baseline) / size > 0.5 for night in accepted if night > index - NIGHTS_IN_A_ROW
        ]
        steps.append(
            NightlyStep(index, size, (latest - baseline) / size > 0.5 and not any(accepted_after_step), gradual)
        )
        start = index
    return steps


def _likeliest_start(shares: Sequence[float]) -> int:
    """Returns the index that best splits values going from about 0 to about 1 in two. Outliers are clipped."""
    sums = list(accumulate((min(max(share, -0.5), 1.5) for share in shares), initial=0.0))
    count = len(shares)

    def fit(split: int) -> float:
        return sums[split] ** 2 / split + (sums[-1] - sums[split]) ** 2 / (count - split)

    return max(range(1, count - NIGHTS_IN_A_ROW + 1), key=fit)
