"""One artifact against itself, by vitbench and by its peers. Each side is a fresh process, and the true ratio is 1."""

import math
from pathlib import Path

import pytest

import picture
from launching import DEVICE, MODEL, REHEARSAL_MODEL, a_round, arguments_of, launcher_of, repeats, rms_percent, starter
from vitbench.judging import speed

PAIRS = repeats(6 if DEVICE == "cuda" else 16)  # On a GPU, a pair takes most of a minute.
PEERS = ["torch_timer", "pytest_benchmark", *(["do_bench"] if DEVICE == "cuda" else [])]
TARGET_PERCENT = {1: 1.0, 64: 0.3} if DEVICE == "cuda" else {1: 1.0}


@pytest.fixture(scope="module")
def drawn(request):
    """Leaves the picture in .benchmarks."""
    yield (settings := {})
    (folder := request.config.rootpath / ".benchmarks").mkdir(exist_ok=True)
    if settings and not REHEARSAL_MODEL:
        (folder / "peers.svg").write_text(picture.draw(settings))


@pytest.mark.parametrize("batch", TARGET_PERCENT)
def test_one_artifact_against_itself(project, drawn, batch, row):
    def peer_us(tool, seconds):
        done = project.python(Path(__file__).with_name("peer.py"), tool, str(seconds), *arguments_of(launcher))
        assert done.returncode == 0, done.stderr
        return float(done.stdout.split()[-1])

    ratios = {tool: [] for tool in ["vitbench", *PEERS]}
    with launcher_of(project, MODEL, batch) as launcher:
        for _ in range(PAIRS):
            one, other = a_round(one=starter(launcher), other=starter(launcher))
            ratios["vitbench"].append(speed.turn_against_turn(one.turns, other.turns))
            own_seconds = sum(speed.pooled(one.turns)) / 1e6
            for tool in PEERS:
                ratios[tool].append(math.log(peer_us(tool, max(1, own_seconds)) / peer_us(tool, max(1, own_seconds))))
    print(f"\n{DEVICE}, batch {batch}, {one.turns[0][0]:.0f} µs, {own_seconds:.2f} s a side")
    drawn[f"{DEVICE.upper()}, batch {batch}"] = ratios
    for tool, own in ratios.items():
        print(f"  {tool:17} RMS {rms_percent(own):5.2f}%   worst {100 * max(map(abs, own)):5.2f}%")
    measured = ", ".join(f"{tool} {rms_percent(own):.2f}%" for tool, own in ratios.items())
    row(f"one file against itself at batch {batch}, by each timer", f"vitbench {TARGET_PERCENT[batch]:g}%", measured)
    assert rms_percent(ratios["vitbench"]) <= TARGET_PERCENT[batch]
