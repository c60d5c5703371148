"""One file against itself, by vitbench and by its peers. Each side is a fresh process, and the true ratio is 1.

A peer gets what a launch gets: the quietest core, the allocator's settings, and as long to measure.
"""

import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import picture
from launching import (
    DEVICE,
    REHEARSAL_MODEL,
    WHOLE_MODEL,
    a_round,
    arguments_of,
    launcher_of,
    repeats,
    rms_percent,
    starter,
)
from vitbench.core.speed import ratios as speed
from vitbench.core.speed.estimates import Estimate
from vitbench.system.workers import ALLOCATOR

PAIRS = repeats(6 if DEVICE == "cuda" else 10)  # On a GPU, a pair takes most of a minute.
ROUNDS_A_PAIR = 1 if DEVICE == "cuda" else 5
PEERS = ["torch_timer", "pytest_benchmark", *(["do_bench"] if DEVICE == "cuda" else [])]
TARGET_PERCENT = {1: 1.0, 64: 0.3} if DEVICE == "cuda" else {1: 1.0}
TARGET_OVER_TEN_PERCENT = 0.5


@pytest.fixture(scope="session")
def drawn(request):
    """Leaves the picture in .benchmarks, with the newest ratios of each setting that was run there."""
    (folder := request.config.rootpath / ".benchmarks").mkdir(exist_ok=True)
    kept = folder / "peers.json"
    yield (settings := json.loads(kept.read_text()) if kept.exists() else {})
    if settings and not REHEARSAL_MODEL:
        kept.write_text(json.dumps(settings))
        (folder / "peers.svg").write_text(picture.draw(settings))


def peer_us(tool, seconds, launcher):
    command = [sys.executable, Path(__file__).with_name("peer.py"), tool, str(seconds), *arguments_of(launcher)]
    environment = {name: value for name, value in {**ALLOCATOR, **os.environ}.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


@pytest.mark.parametrize("batch", TARGET_PERCENT)
def test_one_artifact_against_itself(project, machine, drawn, batch, row):
    ratios = {tool: [] for tool in ["vitbench", *PEERS]}
    with launcher_of(project, WHOLE_MODEL, batch) as launcher:
        for _ in range(PAIRS):
            taken = [a_round(one=starter(launcher), other=starter(launcher)) for _ in range(ROUNDS_A_PAIR)]
            ratios["vitbench"] += [speed.paired_log_ratio(one.turns, other.turns) for one, other in taken]
            seconds = statistics.fmean(sum(speed.pooled(one.turns)) / 1e6 for one, _ in taken)
            for tool in PEERS:
                ratios[tool].append(math.log(peer_us(tool, seconds, launcher) / peer_us(tool, seconds, launcher)))
    print(f"\n{DEVICE}, {machine}, batch {batch}, {taken[0][0].turns[0][0]:.0f} µs, {seconds:.2f} s a side")
    drawn[f"{DEVICE.upper()}, batch {batch}, {machine}"] = ratios
    for tool, own in ratios.items():
        print(f"  {tool:17} RMS {rms_percent(own):5.2f}%   worst {100 * max(map(abs, own)):5.2f}%")
    measured = ", ".join(f"{tool} {rms_percent(own):.2f}%" for tool, own in ratios.items())
    row(f"one file against itself at batch {batch}, by each timer", f"vitbench {TARGET_PERCENT[batch]:g}%", measured)
    ours = ratios["vitbench"]
    over_ten = [Estimate.of(ours[first : first + 10]).mean for first in range(0, len(ours) - 9, 10)]
    if over_ten:
        row("the same over ten rounds", f"{TARGET_OVER_TEN_PERCENT:g}%", f"{rms_percent(over_ten):.2f}%")
    assert rms_percent(ours) <= TARGET_PERCENT[batch]
    assert not over_ten or rms_percent(over_ten) <= TARGET_OVER_TEN_PERCENT
