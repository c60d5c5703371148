"""What the commands launch, and in which order, on a fake launcher."""

import pytest

from fake_launcher import FakeLauncher, ready
from vitbench.core.checks.groups import against_eager
from vitbench.core.pipeline.pipeline import judged
from vitbench.core.results.nights import Night
from vitbench.features.compare.nightly.baseline import StoredNights
from vitbench.features.compare.nightly.step import baseline_step
from vitbench.records.result import Command


def night(launcher, *formats, stored=None, device="cpu", **options):
    return judged(
        launcher.observer(**options), [ready(*formats, device=device)], Command.RUN, stored and baseline_step(stored)
    ).result


def verdicts(result):
    return {case.id: case.verdict and str(case.verdict) for case in result.cases}


def test_with_no_patience_only_a_right_case_that_looks_slow_gets_more_rounds_and_only_a_right_file_hazards():
    calls_us = {"torchscript": wavering(1000, 20), "fx": wavering(1200, 80), "aoti": wavering(1200, 80)}
    launcher = FakeLauncher(calls_us, errors={"aoti": 0.1})
    result = night(launcher, "torchscript", "fx", "aoti", patience_seconds=0)
    assert verdicts(result) == {"eager": "ok", "torchscript": "ok", "fx": "slow", "aoti": "broken"}
    assert launcher.log[:3] == [("round", "eager torchscript fx aoti")] * 3
    assert sorted(launcher.log[3:5]) == [("hazards", "fx"), ("hazards", "torchscript")]
    assert set(rounds_of(launcher)[3:]) == {"eager fx"}


def test_with_no_patience_a_clear_slowdown_needs_no_more_rounds():
    launcher = FakeLauncher({"fx": wavering(1200, 1)})
    assert verdicts(night(launcher, "fx", patience_seconds=0))["fx"] == "slow"
    assert len(rounds_of(launcher)) == 3


def test_no_patience_is_spent_on_a_case_that_is_known_to_lie_at_its_limit():
    launcher = FakeLauncher({"fx": wavering(1048, 0.5)})
    assert night(launcher, "fx").cases[1].findings[0].kind == "inconclusive"
    assert len(rounds_of(launcher)) == 3


def test_parity_only_takes_no_round_and_a_case_that_ran_out_of_memory_is_checked_again():
    launcher = FakeLauncher(starved_once=["fx"])
    assert verdicts(night(launcher, "fx", parity_only=True)) == {"eager": "ok", "fx": "ok"}
    assert sorted(launcher.log) == [("check", "eager"), ("check", "fx"), ("check", "fx"), ("hazards", "fx")]


@pytest.mark.parametrize("parity_only", [False, True])
def test_a_failed_capture_is_not_checked_unless_it_is_waived(parity_only):
    for allow, verdict in (((), None), (("not_captured",), "ok")):
        options = {"cuda_graphs": True, "parity_only": parity_only, "allow": allow}
        case = night(FakeLauncher(uncapturable=("fx",)), "fx", device="cuda", **options).cases[1]
        assert case.verdict == verdict
        assert [each.kind for each in case.findings] == ["not_captured"]


def test_a_case_that_is_faster_than_eager_and_slower_than_last_night_is_slow():
    stored = StoredNights([Night.of(night(FakeLauncher(calls_us={"aoti": 500}), "aoti"))], [])
    assert verdicts(night(FakeLauncher(calls_us={"aoti": 510}), "aoti", stored=stored))["aoti"] == "ok"
    result = night(FakeLauncher(calls_us={"aoti": 600}), "aoti", stored=stored)
    assert verdicts(result)["aoti"] == "slow"
    assert [change.change for change in result.changes] == ["slower"]


def test_observing_changes_nothing_that_it_is_given():
    group = against_eager(ready("fx"), None)
    (observed,) = FakeLauncher().observer().observe([group])
    assert group == against_eager(ready("fx"), None)
    assert len(observed.rounds) == 3


def rounds_of(launcher):
    return [keys for step, keys in launcher.log if step == "round"]


def wavering(centre_us, by_us):
    return lambda number: centre_us + by_us * (-1) ** number


def test_clear_cases_stop_at_the_least_number_of_rounds_and_a_close_one_goes_on_until_it_is_settled():
    launcher = FakeLauncher(
        calls_us={"torchscript": wavering(1300, 10), "fx": wavering(1025, 8), "aoti": wavering(800, 10)}
    )
    result = night(launcher, "torchscript", "fx", "aoti")
    assert verdicts(result) == {"eager": "ok", "torchscript": "slow", "fx": "ok", "aoti": "ok"}
    assert [finding.kind for case in result.cases for finding in case.findings] == ["slower"]
    assert set(rounds_of(launcher)[3:]) == {"eager fx"}


@pytest.mark.parametrize(
    ("centre_us", "patience", "rounds"), [(1010, 20, 3 + 4), (1090, 20, 3 + 10), (1090, 100, 3 + 20)]
)
def test_patience_ends_an_open_case_but_one_that_looks_slow_gets_ten_rounds_anyway(centre_us, patience, rounds):
    launcher = FakeLauncher(
        calls_us={"fx": lambda number: centre_us * 1.03 ** (0 if number % 3 == 0 else 9 * (number % 3 - 1.5))}
    )
    case = night(launcher, "fx", patience_seconds=patience).cases[1]
    assert len(rounds_of(launcher)) == rounds
    # Rounds that scatter so widely cannot rule out a slowdown of three margins.
    assert case.verdict is None
    assert case.findings[0].waiver == "inconclusive"


def test_latencies_agree_with_their_ratio_when_the_machine_changes_pace_between_rounds():
    def pace(number):
        return 1 if number < 3 else 1.5

    calls_us = {"eager": lambda n: 1000 * pace(n), "fx": lambda n: wavering(1040, 20)(n) * pace(n), "aoti": 800}
    eager, *others = night(FakeLauncher(calls_us=calls_us), "fx", "aoti").cases
    assert [eager.latency.median_us / case.latency.median_us for case in others] == pytest.approx(
        [case.latency.speedup for case in others], rel=1e-4
    )
    assert eager.latency.median_us == 1500
