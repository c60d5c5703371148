"""Steps in a series of logs, one value a night."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

NIGHTS_IN_A_ROW, BASELINE_NIGHTS, LEAST_BASELINE_NIGHTS, NOISE_NIGHTS = 3, 10, 3, 30
_DEVIATIONS_PER_CHANGE = 1.05  # For normal noise: one deviation, from the median change between two nights.


@dataclass(frozen=True)
class Step:
    index: int
    size: float
    holds: bool
    """The latest nights have not gone back."""


def find_steps(values: Sequence[float], least: float, deviations: float) -> list[Step]:
    moves = [abs(after - before) for before, after in pairwise(values)]
    latest, steps, start = values[-NIGHTS_IN_A_ROW:], [], 0
    for index in range(len(values) - NIGHTS_IN_A_ROW + 1):
        if index - start < LEAST_BASELINE_NIGHTS:
            continue
        baseline = statistics.median(values[max(start, index - BASELINE_NIGHTS) : index])
        sign = 1 if values[index] > baseline else -1
        smallest = min(sign * (value - baseline) for value in values[index : index + NIGHTS_IN_A_ROW])
        if smallest <= least:
            continue
        end = index + NIGHTS_IN_A_ROW - 1
        window = moves[max(0, end - NOISE_NIGHTS) : end]
        # A noise that is estimated from few nights is often far too small.
        caution = (NOISE_NIGHTS / len(window)) ** 0.5
        if smallest > caution * deviations * _DEVIATIONS_PER_CHANGE * statistics.median(window):
            size = statistics.median(values[index : index + NIGHTS_IN_A_ROW + 2]) - baseline
            steps.append(Step(index, size, (statistics.median(latest) - baseline) / size > 0.5))
            start = index
    return steps
