"""The ratio of two sides' figures, with its 90% interval."""

import math
import statistics
from collections.abc import Sequence

from vitbench.core.speed.estimates import Estimate
from vitbench.records.result import Ratio


def ratio_of(before: Sequence[float], after: Sequence[float], *, in_turns: bool, shared: float = 0.0) -> Ratio | None:
    """Estimates after / before from one value per launch. Launches that took turns are paired by their round."""
    old, new = ([math.log(value) for value in side if value > 0] for side in (before, after))
    if not old or not new:
        return None
    if min(len(old), len(new)) < 2:
        return Ratio(math.exp(statistics.median(new) - statistics.median(old)))
    if in_turns:
        estimate = Estimate.of([new_log - old_log for old_log, new_log in zip(old, new, strict=False)], shared)
    else:
        one, other = Estimate.of(old), Estimate.of(new)
        estimate = Estimate(
            other.mean - one.mean, math.hypot(one.error, other.error), min(one.freedom, other.freedom), shared
        )
    low, high = estimate.interval()
    return Ratio(math.exp(estimate.mean), (math.exp(low), math.exp(high)))
