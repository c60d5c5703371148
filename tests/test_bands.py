"""Each value is held to an error that suits its size."""

from vitbench.judging.bands import BandBounds
from vitbench.records.launch import Band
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
