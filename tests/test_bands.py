"""Each value is held to an error that suits its size."""

import math
from types import SimpleNamespace

import pytest

from vitbench.judging.bands import BandBounds
from vitbench.judging.parity import Rule
from vitbench.records.launch import Band, Check, Distance, Output, Stage
from vitbench.records.manifest import OutputInfo, ProbeInfo
from vitbench.records.words import Precision


def band(exponent, error, values=100):
    return Band(exponent, values, values if error else 0, 4 * 16.0**exponent, error, 3 * error)


def passes(eager, answer, precision=Precision.FLOAT16, probe=0):
    bounds = BandBounds.of(dict(enumerate(eager)), range(len(eager)), precision, eager_error=1e-3)
    return bounds.beyond(answer, probe, leeway=1) is None


def test_small_values_may_be_as_far_off_as_eagers_own_are():
    eager = [[band(-2, 0.004), band(0, 0.004)]] * 16
    assert passes(eager, [band(-2, 0.008), band(0, 0.008)])
    assert not passes(eager, [band(-2, 0.016), band(0, 0.008)])


def test_one_loud_answer_excuses_itself_and_no_other():
    eager = [[band(0, 0.004)]] * 15 + [[band(0, 40.0, values=3), band(3, 40.0)]]
    assert passes(eager, eager[15], probe=15)
    assert not passes(eager, [band(0, 0.2)])


def test_where_eager_is_exact_the_nearest_band_says_what_rounding_does():
    eager = [[band(-33, 0), band(-1, 0.001), band(2, 1.0)]] * 16
    assert passes(eager, [band(-33, 0.002)])
    assert not passes(eager, [band(-33, 0.1)])


def test_the_tail_of_a_sigmoid_may_be_flushed_to_zero():
    eager = [[band(-8, 1e-16), band(-5, 1e-13), band(-1, 1e-8)]] * 16
    assert passes(eager, [band(-8, 1e-9)], Precision.FLOAT32)
    assert not passes(eager, [band(-5, 4e-6)], Precision.FLOAT32)


def with_one_value_off_by(error, usual=0.001):
    return Band(0, 27, 27, 2.0, math.sqrt((26 * usual**2 + error**2) / 27), error)


def test_a_large_value_that_comes_out_small_may_keep_its_error_only_where_eager_shows_one():
    loud = band(2, 1.0)
    eager = [[with_one_value_off_by(0.067), loud]] + [[band(0, 0.001), loud]] * 11
    assert passes(eager, [with_one_value_off_by(1.8), loud])
    assert not passes(eager, [with_one_value_off_by(1.8), loud], probe=1)
    assert not passes(eager, [with_one_value_off_by(1.8, usual=0.2), loud])
    assert not passes(eager, [with_one_value_off_by(50.0), loud])


@pytest.mark.parametrize(("probes_off", "times", "wrong"), [(1, 4, False), (2, 5, False), (3, 4, True), (1, 7, True)])
def test_a_rare_answer_may_lie_a_little_further_off_in_a_band(probes_off, times, wrong):
    def answer(times):
        return (
            Output("float16", (1, 100), Distance(1e-3, 1e-3, 1e-3, None, None, 0, bands=(band(-1, times * 1e-3),))),
        )

    facts = SimpleNamespace(
        copy_error=0,
        fixed_allowed=None,
        probes=[ProbeInfo(f"probe {index}", True, (1, (8, 8))) for index in range(12)],
        outputs=[OutputInfo("", True, 100, 1.0)],
    )
    rule = Rule.of(facts, Precision.FLOAT16, {probe: answer(1) for probe in range(12)})
    checks = [
        Check(Stage.LATER_CALLS, probe, outputs=answer(times if probe < probes_off else 1)) for probe in range(12)
    ]
    assert (rule.wrong_output(checks) is not None) == wrong


@pytest.mark.parametrize(("probes_off", "error", "wrong"), [(1, 1.8, False), (2, 1.8, True), (1, 4.0, True)])
def test_one_value_of_one_answer_may_have_the_error_of_the_large_ones(probes_off, error, wrong):
    def answer(small):
        return (Output("float16", (1, 127), Distance(1e-3, 1e-3, 1e-3, None, None, 0, bands=(small, band(2, 1.0)))),)

    probes = [ProbeInfo(f"probe {index}", True, (1, (8, 8))) for index in range(12)]
    facts = SimpleNamespace(copy_error=0, fixed_allowed=None, probes=probes, outputs=[OutputInfo("", True, 127, 1.0)])
    usual, stray = answer(band(0, 0.001)), answer(with_one_value_off_by(error))
    rule = Rule.of(facts, Precision.FLOAT16, dict.fromkeys(range(12), usual))
    checks = [Check(Stage.LATER_CALLS, probe, outputs=stray if probe < probes_off else usual) for probe in range(12)]
    assert (rule.wrong_output(checks) is not None) == wrong
