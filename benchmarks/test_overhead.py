"""What vitbench's own loop, and taking turns, do to a latency."""

import contextlib
import math
import os
import statistics
import subprocess
import time
from pathlib import Path

import pytest
import torch

from launching import DEVICE, MODEL, WHOLE_MODEL, a_round, arguments_of, launcher_of, repeats, starter
from vitbench.core.speed import ratios as speed
from vitbench.records.launch import Observation, Samples, Turn
from vitbench.system.workers import ALLOCATOR

ROUNDS = repeats(7)
SHORT_CALLS = MODEL if DEVICE == "cuda" else ["tiny.py:vit"]


@pytest.fixture(scope="module")
def bare_loop(tmp_path_factory):
    program, root = tmp_path_factory.mktemp("bare") / "bare_loop", Path(torch.__file__).parent
    flags = [
        "-std=c++20",
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-L{root}/lib",
        f"-Wl,-rpath,{root}/lib,--no-as-needed,--disable-new-dtags",
    ]
    flags += [f"-isystem{root}/include", f"-isystem{root}/include/torch/csrc/api/include"]
    source = Path(__file__).with_name("bare_loop.cpp")
    subprocess.run(["g++", source, *flags, "-ltorch", "-ltorch_cpu", "-lc10", "-o", program], check=True)
    return program


class BareLaunch:
    """The bare loop in a round, so that it meets the same machine as the runner does."""

    def __init__(self, command):
        self.seen, self.call_us = Observation(), None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env={**ALLOCATOR, **os.environ}, text=True, **pipes)

    def mean_us(self, calls):
        print(calls, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def wait_until_warm(self):
        self.mean_us(5)
        self.call_us = self.mean_us(math.ceil(300_000 / self.mean_us(5)))

    def pin(self, cores):
        os.sched_setaffinity(self.process.pid, cores)

    def take(self, turn):
        if turn.dropped_calls:
            self.mean_us(turn.dropped_calls)
        return Samples((self.mean_us(max(turn.least_calls, math.ceil(turn.least_us / self.call_us))),))

    def finish(self):
        self.process.communicate()
        return self.seen

    def close(self):
        pass


def beside_the_bare_loop(project, bare_loop, model, batch):
    with launcher_of(project, model, batch) as launcher:
        bare = [bare_loop, *arguments_of(launcher)]
        return [a_round(ours=starter(launcher), bare=lambda: BareLaunch(bare)) for _ in range(ROUNDS)]


def median_us(record):
    return statistics.median(speed.pooled(record.turns))


def spread(ratios):
    return f"{statistics.median(ratios):.4f}× ({min(ratios):.4f} to {max(ratios):.4f})"


@pytest.mark.parametrize("batch", [64, 1])
def test_the_loop_is_within_1_percent_of_a_bare_one(project, bare_loop, batch, row):
    taken = beside_the_bare_loop(project, bare_loop, MODEL if batch > 1 else SHORT_CALLS, batch)
    ratios = sorted(math.exp(speed.paired_log_ratio(ours.turns, bare.turns)) for ours, bare in taken)
    row(f"the timed loop against a bare C++ loop, at batch {batch}", "within 1%", spread(ratios))
    assert statistics.median(ratios) == pytest.approx(1, abs=0.01)


def test_the_loop_adds_under_2_us_to_an_empty_model(project, bare_loop, row):
    taken = beside_the_bare_loop(project, bare_loop, ["planted.py:Empty"], 1)
    ours_us, bare_us = (statistics.median(map(median_us, side)) for side in zip(*taken, strict=True))
    row("what the loop adds to an empty model", "under 2 µs", f"{ours_us:.3f} µs, and {bare_us:.3f} in the bare loop")
    assert ours_us - bare_us < 2


def test_checking_every_answer_costs_under_1_percent(project, row):
    """All of a turn that lies outside its samples is counted, so this is an upper bound."""
    with launcher_of(project, WHOLE_MODEL, 1) as launcher, contextlib.closing(starter(launcher)()) as launch:
        launch.wait_until_warm()
        shares = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            samples = launch.take(Turn(dropped_calls=0, least_calls=2, least_us=1_000_000))
            shares.append(1e6 * (time.perf_counter() - start) / sum(samples.wall_us) - 1)
    row("checking every timed answer", "under 1% of the latency", f"{statistics.median(shares):.2%}")
    assert statistics.median(shares) < 0.01


def test_checking_every_answer_does_not_reach_the_samples(project, row):
    """One launch takes turns with and without it, so nothing else differs."""
    with launcher_of(project, SHORT_CALLS, 1) as launcher, contextlib.closing(starter(launcher)()) as launch:
        launch.wait_until_warm()
        turns = {"latency": [], "unchecked": []}
        for number in range(40 * ROUNDS):
            for purpose in sorted(turns, reverse=number % 2):
                turns[purpose].append(launch.ask(f"1 2 10000 {purpose}", until=lambda _: True)["wall_us"])
    ratio = math.exp(speed.paired_log_ratio(turns["latency"], turns["unchecked"]))
    row("samples whose answers are checked, against those whose are not", "within 1%", f"{ratio:.4f}×")
    assert ratio == pytest.approx(1, abs=0.01)


def test_taking_turns_is_within_2_percent_of_a_launch_alone(project, row):
    """The two cannot take turns with each other, so this wants a quiet machine."""
    with launcher_of(project, MODEL, 64) as launcher:
        start = starter(launcher)
        ratios = sorted(
            median_us(a_round(one=start, other=start)[0]) / median_us(a_round(alone=start)[0]) for _ in range(ROUNDS)
        )
    row("taking turns against a launch alone, at batch 64", "within 2%", spread(ratios))
    assert statistics.median(ratios) == pytest.approx(1, abs=0.02)
