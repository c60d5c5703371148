"""`--baseline` on simulated nights, each judged against those before it and then stored, as the workflow does.

No confirming rounds are taken. They would clear a stray launch, but not a whole night that is off.
"""

import math
import random
from dataclasses import dataclass, replace

import msgspec
import pytest

from made_up import case, result
from vitbench.core.results.nights import Night
from vitbench.features.compare.nightly.baseline import Baseline, StoredNights
from vitbench.records.limits import DEFAULT_MARGIN_PERCENT
from vitbench.records.result import Result, Shift

SIMULATIONS, NIGHTS, CHANGE_NIGHT = 100, 60, 20


@dataclass(frozen=True)
class Scenario:
    step: float = 0.0
    creep: float = 0.0
    noise: float = 0.01
    """Of the speedup, from night to night. Each launch has 1% more."""
    pace_noise: float = 0.02
    gap_share: float = 0.0
    """Nights that are missing, and as many that are untimed."""


def failures(scenario, generator):
    """Whether each timed night failed, by its number."""
    stored, failed = [], {}
    for number in range(NIGHTS):
        chance = generator.random() if number else 1
        if chance < scenario.gap_share:
            continue
        planted = (1 + scenario.step) * (1 + scenario.creep) ** (number - CHANGE_NIGHT) if number >= CHANGE_NIGHT else 1
        slowdown, pace = (math.exp(generator.gauss(0, each)) for each in (scenario.noise, scenario.pace_noise))
        untimed = {"latency": None} if chance < 2 * scenario.gap_share else {}
        content = result([case("a", planted * slowdown, pace, 0.01, generator, samples=1, **untimed)], number)
        night = Night.of(msgspec.convert(content, Result))
        baseline = Baseline.of(StoredNights(stored), night.environment, DEFAULT_MARGIN_PERCENT)
        if not untimed:
            failed[number] = baseline.slowdown("a", night.cases["a"], night.created) is not None
        stored.append(replace(night, failed_on=frozenset([("a", Shift.SLOWER)])) if failed.get(number) else night)
    return failed


def simulate(scenario):
    generator = random.Random(repr(scenario))
    return [failures(scenario, generator) for _ in range(SIMULATIONS)]


@pytest.mark.parametrize(
    "scenario", [Scenario(), Scenario(pace_noise=0.1), Scenario(noise=0.03), Scenario(gap_share=0.15)]
)
def test_healthy_nights_pass(scenario):
    nights = [failed for each in simulate(scenario) for failed in each.values()]
    print(f"\n{scenario}: {sum(nights)} false alarms in {len(nights)} nights")
    assert sum(nights) <= len(nights) * (0.001 if scenario.noise + scenario.pace_noise < 0.035 else 0.05)


@pytest.mark.parametrize("scenario", [Scenario(step=0.12), Scenario(step=0.12, gap_share=0.15)])
def test_no_retry_passes(scenario):
    tries = [failed for each in simulate(scenario) for number, failed in each.items() if number >= CHANGE_NIGHT]
    print(f"\n{scenario}: {tries.count(False)} of {len(tries)} slow nights passed")
    assert tries.count(False) <= 0.01 * len(tries)


@pytest.mark.parametrize("scenario", [Scenario(creep=0.005), Scenario(creep=0.005, gap_share=0.15)])
def test_creep_is_found(scenario):
    firsts = sorted(
        min((number for number, failed in each.items() if failed and number >= CHANGE_NIGHT), default=math.inf)
        for each in simulate(scenario)
    )
    median, most = (
        (1 + scenario.creep) ** (each - CHANGE_NIGHT) - 1 for each in (firsts[len(firsts) // 2], firsts[-1])
    )
    print(f"\n{scenario}: it first failed at {median:.1%} in the median, and at {most:.1%} at the latest")
    assert firsts[-1] < NIGHTS
