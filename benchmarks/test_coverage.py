"""Whether the 90% interval of one run holds in others. Each run is a command of its own, with the defaults."""

import itertools
import math
import os
import statistics

from launching import DEVICE, WHOLE_MODEL
from vitbench.records.limits import BETWEEN_RUNS

RUNS = int(os.environ.get("VITBENCH_RUNS", "12"))
# Another run's estimate has an error of its own, so a true 90% interval covers about three in four.
LEAST_OF_THE_OTHERS, LEAST_OF_THE_CENTRE = 0.75, 0.9


def test_one_runs_interval_covers_the_others(project, machine, row):
    exported = project("export", *WHOLE_MODEL, "--format=torchscript,fx", f"--device={DEVICE}", "--strict")
    assert exported.code == 0, exported.out + exported.err
    ran = [project("run", "--json=out.json") for _ in range(RUNS)]
    of_the_others, of_the_centre, allowances = [], [], []
    for format in ("torchscript", "fx"):
        timings = [each.case(f"/{format}/")["latency"] for each in ran]
        speedups = [timing["speedup"] for timing in timings]
        pairs = itertools.permutations(timings, 2)
        of_the_others += [covers(one, other["speedup"]) for one, other in pairs]
        of_the_centre += [covers(timing, statistics.median(speedups)) for timing in timings]
        allowances += [allowance_needed(timing, statistics.median(speedups)) for timing in timings]
        scatter, rounds = statistics.stdev(map(math.log, speedups)), max(len(each["launches"]) for each in timings)
        print(f"\n{format}: {min(speedups):.3f} to {max(speedups):.3f}, scatter {scatter:.2%}, up to {rounds} rounds")
    others, centre = statistics.fmean(of_the_others), statistics.fmean(of_the_centre)
    row(f"an interval covers another run's speedup, {machine}", f"{LEAST_OF_THE_OTHERS:.0%}", f"{others:.0%}")
    row(f"an interval covers the median of all runs, {machine}", f"{LEAST_OF_THE_CENTRE:.0%}", f"{centre:.0%}")
    needed = sorted(allowances)[math.ceil(LEAST_OF_THE_CENTRE * len(allowances)) - 1]
    row(f"the allowance between runs that 90% need, {machine}", f"{BETWEEN_RUNS:.1%}", f"{needed:.2%}")
    row(f"the same for all of them, {machine}", "none", f"{max(allowances):.2%}")
    assert others >= LEAST_OF_THE_OTHERS
    assert centre >= LEAST_OF_THE_CENTRE


def covers(timing, speedup):
    low, high = timing["speedup_interval"]
    return low <= speedup <= high


def allowance_needed(timing, speedup):
    """The least `BETWEEN_RUNS` with which this run's interval would have held the speedup."""
    within_the_run = math.log(timing["speedup_interval"][1] / timing["speedup"]) ** 2 - BETWEEN_RUNS**2
    return math.sqrt(max(0, math.log(speedup / timing["speedup"]) ** 2 - max(0, within_the_run)))
