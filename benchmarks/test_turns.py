"""Two processes take turns with one file, so the true ratio is 1. On a GPU, each turn also switches the context."""

import math
import statistics

import pytest

from launching import DEVICE, MODEL, a_round, launcher_of, repeats, rms_percent, starter
from vitbench.core.speed import ratios as speed

TARGET_PERCENT = {64: 0.3, 1: 1.0} if DEVICE == "cuda" else {1: 1.0}


@pytest.fixture(scope="module", params=TARGET_PERCENT)
def batch(request):
    return request.param


@pytest.fixture(scope="module")
def taken(project, batch):
    with launcher_of(project, MODEL, batch) as launcher:
        return [a_round(one=starter(launcher), other=starter(launcher)) for _ in range(repeats(16))]


def test_one_file_against_itself(taken, batch, row):
    ratios, target = [speed.paired_log_ratio(one.turns, other.turns) for one, other in taken], TARGET_PERCENT[batch]
    measured = f"{rms_percent(ratios):.2f}%, at worst {100 * max(map(abs, ratios)):.2f}%"
    row(f"one file against itself at batch {batch}, RMS of the ratio", f"{target:g}%", measured)
    assert rms_percent(ratios) <= target


def test_the_switch_is_paid_for_before_a_turns_first_sample(taken, batch, row):
    """Both sides would pay alike, so the ratio above cannot show this."""
    turns = [turn for launches in taken for launch in launches for turn in launch.turns if len(turn) > 1]
    if not turns:
        pytest.skip("a call is so long here that a turn holds only one")
    ratio = math.exp(statistics.median(math.log(turn[0] / turn[-1]) for turn in turns))
    row(f"a turn's first sample against its last, at batch {batch}", "within 1%", f"{ratio:.4f}×")
    assert ratio == pytest.approx(1, abs=0.01)
