"""The speed verdicts, on made-up samples."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vitbench.core.speed import latency
from vitbench.core.speed import ratios as speed
from vitbench.core.speed.estimates import Estimate, benjamini_hochberg, share_of_alpha
from vitbench.core.speed.findings import about_comparison
from vitbench.records.launch import Comparison, Grouping, Observation, Round

LIMIT = speed.limit_of(5)
CASE = Comparison("case", "eager", LIMIT)


def decided(ratios, case=CASE):
    return speed.decide_sequentially({case: ratios}, max(2, len(ratios)))[case]


def kinds(measured):
    return [str(finding.kind) for finding in about_comparison(CASE, measured, [])]


def noisy(generator, slowdown, rounds, noise=0.01):
    wild = (generator.gauss(0, 0.3) if generator.random() < 0.03 else 0 for _ in range(rounds))
    return [math.log(slowdown) + generator.gauss(0, noise) + jump for jump in wild]


def test_a_steady_slowdown_is_slow():
    measured = decided([0.09, 0.1, 0.11, 0.1, 0.095] * 2)
    assert measured.slow
    assert kinds(measured) == ["slower"]


def test_two_wild_rounds_neither_hide_nor_make_a_slowdown():
    assert decided([0.1, 0.101] * 4 + [-2, 3]).slow
    assert decided([0, 0.001] * 4 + [2, 3]).cleared


@pytest.mark.parametrize("ratios", [[-0.2, 0, 0.2], [0.0], [0.0, 0.11] * 5])
def test_what_is_too_noisy_to_clear_is_inconclusive(ratios):
    measured = decided(ratios)
    assert not measured.slow
    assert not measured.is_at_its_limit
    assert kinds(measured) == ["inconclusive"]


def test_min_speedup_takes_the_margins_place():
    assert decided([-0.1, -0.101] * 5, Comparison("case", "eager", speed.limit_of(5, min_speedup=1.2))).slow
    assert decided([0.2, 0.201] * 5, Comparison("case", "eager", speed.limit_of(5, min_speedup=0.5))).cleared


def test_a_borderline_case_that_is_slow_alone_is_not_among_many():
    borderline = [LIMIT + 0.02 + offset for offset in (-0.01, 0.01) * 5]
    others = {Comparison(str(index), "eager", LIMIT): [0.0, 0.1] * 5 for index in range(9)}
    assert decided(borderline).slow
    assert not speed.decide_sequentially({CASE: borderline, **others}, 10)[CASE].slow


@pytest.mark.parametrize("rounds", [3, 10, 30])
def test_the_interval_holds_where_each_run_has_a_pace_of_its_own(rounds):
    generator = random.Random(0)
    runs = [decided(noisy(generator, math.exp(generator.gauss(0, 0.005)), rounds, 0.004)) for _ in range(200)]
    assert sum(run.interval[0] <= 0 <= run.interval[1] for run in runs) >= 180


@pytest.mark.parametrize("beyond", [-0.005, 0.005])
def test_a_case_nearer_to_its_limit_than_runs_are_to_each_other_is_told_that_no_rounds_would_help(beyond):
    measured = decided([LIMIT + beyond + offset for offset in (-0.001, 0, 0.001)])
    (finding,) = about_comparison(CASE, measured, [])
    assert not measured.is_settled
    assert measured.is_at_its_limit
    assert "More rounds cannot settle it" in finding.remedy


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_the_estimate_is_the_trimmed_mean_and_lies_in_its_interval(ratios):
    measured = decided(ratios)
    assert measured.log_ratio == pytest.approx(stats.trim_mean(ratios, 0.2), abs=1e-9)
    assert measured.interval[0] <= measured.log_ratio <= measured.interval[1]
    assert not (measured.slow and measured.cleared)


def test_turns_see_a_few_percent_on_a_machine_that_jumps_by_fifty():
    machine = [1.0] * 19 + [1.5] * 21
    eager = Observation(turns=[[100 * pace] * 3 for pace in machine])
    # The jump comes two turns late for the other launch, which is enough to tip its pooled median.
    case = Observation(turns=[[103 * pace] * 3 for pace in [1.0, 1.0, *machine[:-2]]])
    assert speed.log_ratio(case, eager, Grouping.TOGETHER) == pytest.approx(math.log(1.03))
    assert speed.log_ratio(case, eager, Grouping.ALONE) < -0.3


def test_a_result_keeps_200_evenly_spaced_samples():
    launches = {"eager": Observation(turns=[[2000.0] * 1000]), "case": Observation(turns=[[*range(1, 1001)]])}
    (launch,) = latency.latency_of("case", "eager", [Round((launches,))], None, 1).launches
    assert launch.wall_us == tuple(range(1, 1001, 5))
    assert launch.speedup == pytest.approx(2000 / 500.5, rel=1e-5)


def looked_at_again_and_again(generator, slowdowns, most_rounds=30):
    ratios = {Comparison(str(index), "eager", LIMIT): noisy(generator, each, 3) for index, each in enumerate(slowdowns)}
    while True:
        speeds = speed.decide_sequentially(ratios, 3)
        still_open = [case for case in ratios if not speeds[case].is_settled and len(ratios[case]) < most_rounds]
        if not still_open:
            return list(speeds.values())
        for case in still_open:
            ratios[case] += noisy(generator, slowdowns[int(case.key)], 5)


def test_looking_after_every_round_errs_on_neither_side_more_often_than_one_look_would():
    generator = random.Random(0)
    at_the_limit = [looked_at_again_and_again(generator, [1.05], 23)[0] for _ in range(200)]
    assert sum(each.slow for each in at_the_limit) <= 10 >= sum(each.cleared for each in at_the_limit)
    many = [looked_at_again_and_again(generator, [1.05] * 8, most_rounds=13) for _ in range(60)]
    assert sum(any(each.slow for each in run) for run in many) <= 3


def test_a_case_three_points_from_its_limit_is_settled_among_many():
    generator = random.Random(0)
    runs = [looked_at_again_and_again(generator, [1.08, 1.02, *[0.9] * 10], most_rounds=13) for _ in range(60)]
    assert sum(run[0].slow for run in runs) >= 57 <= sum(run[1].cleared for run in runs)
    assert not any(run[0].cleared or run[1].slow for run in runs)


@pytest.mark.parametrize("first_look", [2, 3, 10])
def test_all_the_looks_together_use_no_more_than_the_rate_of_error(first_look):
    assert 0.99 < sum(share_of_alpha(rounds, first_look) for rounds in range(first_look, 10_000)) < 1


@given(st.lists(st.integers(-999, 999), min_size=3, max_size=20, unique=True))
def test_the_standard_error_and_its_test_are_yuens(values):
    """scipy has only the test of two samples. Against a copy of itself, the variance is twice this one's."""
    estimate = Estimate.of(values)
    theirs = stats.ttest_ind(values, [value - 50 for value in values], trim=0.2)
    assert theirs.statistic == pytest.approx(50 / estimate.error / math.sqrt(2), rel=1e-6)
    assert estimate.p_beyond(0) == pytest.approx(stats.t.sf(estimate.mean / estimate.error, theirs.df / 2), abs=1e-9)
    assert estimate.interval() == pytest.approx(stats.t.interval(0.9, theirs.df / 2, estimate.mean, estimate.error))


@given(st.lists(st.floats(0, 0.2).map(lambda value: value * 0.9991), min_size=1, max_size=12))
def test_the_correction_for_many_cases_is_scipys(p_values):
    adjusted = stats.false_discovery_control(p_values)
    assert benjamini_hochberg(dict(enumerate(p_values))) == {index for index, p in enumerate(adjusted) if p <= 0.05}
