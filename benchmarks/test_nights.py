"""`history` on simulated nights: how right it is, and how it scales."""

import math
import os
import random
import subprocess
import sys
import time

import msgspec

from made_up import case, created, result, write
from vitbench.features.compare.nightly import history
from vitbench.records.limits import HISTORY_MIN_STEP_PERCENT
from vitbench.records.result import Result

NIGHTS, CASES, SIMULATIONS = 100, 30, 20


def simulated(generator, steps):
    """1% of noise on each night's speedup, on a machine whose own pace wanders by 10% from night to night."""
    for night in range(NIGHTS):
        pace = math.exp(generator.gauss(0, 0.1))
        slowdowns = [math.exp(generator.gauss(0, 0.01)) * (1.05 if night >= step else 1) for step in steps]
        yield msgspec.convert(
            result([case(str(index), each, pace, samples=1) for index, each in enumerate(slowdowns)], night), Result
        )


def score():
    generator, alarms, found, dated = random.Random(0), 0, 0, 0
    for _ in range(SIMULATIONS):
        quiet = history.follow(simulated(generator, [NIGHTS] * CASES), HISTORY_MIN_STEP_PERCENT)
        alarms += sum(change.change == "slower" for change in quiet.changes)
        steps = [generator.randrange(15, NIGHTS - 5) for _ in range(CASES)]
        for change in history.follow(simulated(generator, steps), HISTORY_MIN_STEP_PERCENT).changes:
            found += change.change == "slower"
            dated += change.change == "slower" and change.since == created(steps[int(change.id)])
    return alarms / SIMULATIONS, found / (SIMULATIONS * CASES), dated / found


def test_steps_are_found_and_dated_without_false_alarms(benchmark):
    alarms, found, dated = benchmark.pedantic(score, rounds=1)
    print(
        f"\nfalse alarms in {NIGHTS} nights: {alarms:.2f}; steps found: {found:.1%}; of those on the right night: "
        f"{dated:.1%}"
    )
    assert alarms < 1
    assert found >= 0.95
    assert dated >= 0.8


def cost_of_history(folder):
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "vitbench", "history", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - start, usage.ru_maxrss * 1024


def test_a_thousand_nights_of_a_hundred_cases(benchmark, tmp_path):
    generator = random.Random(0)
    cases = [case(f"case {index}") for index in range(100)]
    for launch in (launch for each in cases for launch in each["latency"]["launches"]):
        launch["wall_us"] = [round(generator.gauss(1000, 20), 2) for _ in range(200)]
    for night in range(1000):
        file = write(tmp_path / "all" / f"{night}.json", result(cases, night))
        if night < 100:
            (tmp_path / "tenth").mkdir(exist_ok=True)
            os.link(file, tmp_path / "tenth" / file.name)
    tenth_seconds, _ = cost_of_history(tmp_path / "tenth")
    seconds, peak_bytes = benchmark.pedantic(cost_of_history, (tmp_path / "all",), rounds=1)
    print(f"\n1,000 nights: {seconds:.1f} s and {peak_bytes / 1e6:.0f} MB; 100 nights: {tenth_seconds:.1f} s")
    assert seconds < 20
    assert peak_bytes < 1e9
    assert seconds < 12 * tenth_seconds
