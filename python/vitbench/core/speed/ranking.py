"""The cases of one model by speed. Those that the measurement cannot separate share a rank."""

import math
from collections.abc import Iterable

from vitbench.core.speed.estimates import Estimate
from vitbench.records.limits import BETWEEN_RUNS, ONE_ROUND_ERROR_FACTOR
from vitbench.records.result import CaseResult
from vitbench.records.target import EAGER
from vitbench.records.words import Verdict


def speedup_of(case: CaseResult) -> float:
    """0 for one that was not timed."""
    return (case.latency and case.latency.speedup) or 0.0


def ranks(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """Of those that are right and timed. Each rank holds the fastest that is left, and all whose interval meets its."""
    right = [case for case in cases if case.verdict in (Verdict.OK, Verdict.SLOW) and speedup_of(case)]
    has_one_eager = len({(case.batch, case.threads) for case in right}) < 2

    def pace(case: CaseResult) -> float:
        """Cases that are held against several eagers are ranked by images a second."""
        rate = case.latency.images_per_second if case.latency else None
        return 1.0 if has_one_eager or rate is None else rate / speedup_of(case)

    left, found = sorted(right, key=lambda case: pace(case) * speedup_of(case), reverse=True), []
    while left:
        least = pace(left[0]) * min(_interval(left[0]))
        found.append([case for case in left if pace(case) * max(_interval(case)) >= least])
        left = [case for case in left if pace(case) * max(_interval(case)) < least]
    return found


def _interval(case: CaseResult) -> tuple[float, float]:
    assert case.latency is not None
    if case.format == EAGER:
        return 1.0, 1.0
    if case.latency.speedup_interval is not None:
        return case.latency.speedup_interval
    logs = [math.log(launch.speedup) for launch in case.latency.launches if launch.speedup]
    if len(logs) < 2:
        return speedup_of(case) / ONE_ROUND_ERROR_FACTOR, speedup_of(case) * ONE_ROUND_ERROR_FACTOR
    low, high = Estimate.of(logs, BETWEEN_RUNS).interval()
    return math.exp(low), math.exp(high)


def first_rank(cases: Iterable[CaseResult]) -> list[CaseResult]:
    """The fastest, and those that tie with it."""
    return next(iter(ranks(cases)), [])
