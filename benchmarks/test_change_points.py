"""`history` beside Apache Otava, on the same simulated nights and with the same least step.

The winner has the fewest mistakes over all scenarios: slowdowns that were missed, and alarms where there was none.
An alarm counts for a step if it is dated within two nights of it, and for creep on any night since that began.
"""

import json
import math
import random
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from made_up import case, created, result
from vitbench.features.compare.nightly import history
from vitbench.records.limits import HISTORY_MIN_STEP_PERCENT
from vitbench.records.result import Result

NIGHTS, CASES, SIMULATIONS, NEAR_NIGHTS = 100, 10, 20, 2
SEED = 1  # The rule for gradual changes was worked out on other nights than these.
OTAVA = "apache-otava==0.8.0"


@dataclass(frozen=True)
class Scenario:
    step: float = 0.0
    creep: float = 0.0
    starts: range = range(15, NIGHTS - 5)
    noise: float = 0.01
    wild_share: float = 0.0
    missing_share: float = 0.0


SCENARIOS = {
    "no change": Scenario(),
    "no change, 3% of nights 30% slower": Scenario(wild_share=0.03),
    "a 5% step": Scenario(step=0.05),
    "a 5% step, with such nights and a fifth missing": Scenario(step=0.05, wild_share=0.03, missing_share=0.2),
    "an 8% step in 3% of noise": Scenario(step=0.08, noise=0.03),
    "a 10% step three nights ago": Scenario(step=0.1, starts=range(NIGHTS - 3, NIGHTS - 2)),
    "creep of 0.2% a night": Scenario(creep=0.002, starts=range(15, 50)),
}


def simulate(scenario, generator):
    """Each case's first slow night, and by night the machine's pace and the cases' slowdowns."""
    kept = [night for night in range(NIGHTS) if generator.random() >= scenario.missing_share]
    starts = [generator.choice([night for night in kept if night in scenario.starts]) for _ in range(CASES)]

    def slowdown(night, start):
        planted = (1 + scenario.step) * (1 + scenario.creep) ** (night - start) if night >= start else 1
        wild = 1.3 if generator.random() < scenario.wild_share else 1
        return planted * wild * math.exp(generator.gauss(0, scenario.noise))

    nights = {night: (math.exp(generator.gauss(0, 0.1)), [slowdown(night, each) for each in starts]) for night in kept}
    return [kept.index(start) for start in starts], nights


def alarms_of_history(nights):
    stored = (
        msgspec.convert(result([case(str(id), each, pace, samples=1) for id, each in enumerate(own)], night), Result)
        for night, (pace, own) in nights.items()
    )
    dates = [created(night) for night in nights]
    slower = [each for each in history.follow(stored, HISTORY_MIN_STEP_PERCENT).changes if each.change == "slower"]
    return [[dates.index(each.since) for each in slower if each.id == str(id)] for id in range(CASES)]


def alarms_of_otava(simulations):
    """It is given both of history's signals. As there, the latency adds only what the speedup has not shown."""
    series = [
        [own[id] * (pace if with_pace else 1) for pace, own in nights.values()]
        for _, nights in simulations
        for id in range(CASES)
        for with_pace in (False, True)
    ]
    script = Path(__file__).with_name("otava_steps.py")
    command = [sys.executable, "-m", "uv", "run", "--isolated", "--no-project", "--with", OTAVA, "python", "-I", script]
    request = json.dumps({"series": series, "least": HISTORY_MIN_STEP_PERCENT / 100})
    found = json.loads(subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return [
        first + [each for each in second if all(abs(each - other) > NEAR_NIGHTS for other in first)]
        for first, second in zip(found[::2], found[1::2], strict=True)
    ]


def score(scenario, starts, alarms):
    counts = Counter(missed=0, false=0, misdated=0)
    for start, own in zip(starts, alarms, strict=True):
        last = NIGHTS if scenario.creep else start + NEAR_NIGHTS
        true = [each for each in own if (scenario.step or scenario.creep) and start - NEAR_NIGHTS <= each <= last]
        counts["missed"] += bool(scenario.step or scenario.creep) and not true
        counts["false"] += len(own) - len(true)
        counts["misdated"] += bool(scenario.step and true) and start not in true
    return counts


def test_history_makes_no_more_mistakes_than_otava():
    mistakes = Counter()
    for name, scenario in SCENARIOS.items():
        generator = random.Random(f"{name} {SEED}")
        simulations = [simulate(scenario, generator) for _ in range(SIMULATIONS)]
        starts = [start for own, _ in simulations for start in own]
        ours = [each for _, nights in simulations for each in alarms_of_history(nights)]
        for method, alarms in {"history": ours, "Otava": alarms_of_otava(simulations)}.items():
            counts = score(scenario, starts, alarms)
            mistakes[method] += counts["missed"] + counts["false"]
            print(f"\n{name}, {len(starts)} cases, {method}: {dict(counts)}", end="")
    print(f"\nmistakes: {dict(mistakes)}")
    assert mistakes["history"] <= mistakes["Otava"]
