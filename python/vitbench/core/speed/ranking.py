"""Ranks the cases of one model by speed. Cases that the measurement cannot separate share a rank."""

import math
from collections.abc import Iterable

from vitbench.core.speed.estimates import Estimate
from vitbench.records.limits import BETWEEN_RUNS, ONE_ROUND_ERROR_FACTOR
from vitbench.records.result import CaseResult
from vitbench.records.target import EAGER
from vitbench.records.words import RIGHT_VERDICTS


def speedup_of(case: CaseResult) -> float:
    """Returns the case's speedup over eager, or 0 if it was not timed."""
    return (case.latency and case.latency.speedup) or 0.0


def ranks(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """Ranks the right, timed cases. Each rank holds the fastest one left and all whose intervals overlap its own."""
    right = [case for case in cases if case.verdict in RIGHT_VERDICTS and speedup_of(case)]
    has_one_eager = len({(case.batch, case.threads) for case in right}) < 2

    def scale(case: CaseResult) -> float:
        """Returns the factor that turns a speedup into images per second, or 1 if all cases share one eager."""
        rate = case.latency.images_per_second if case.latency else None
        return 1.0 if has_one_eager or rate is None else rate / speedup_of(case)

    left, groups = sorted(right, key=lambda case: scale(case) * speedup_of(case), reverse=True), []
    while left:
        least = scale(left[0]) * min(_interval(left[0]))
        groups.append([case for case in left if scale(case) * max(_interval(case)) >= least])
        left = [case for case in left if scale(case) * max(_interval(case)) < least]
    return groups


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
    """Returns the fastest case and those that tie with it."""
    return next(iter(ranks(cases)), [])
