"""What the commands launch, and in which order, on a fake launcher."""

import pytest

from fake_launcher import FakeLauncher, ready
from vitbench.commands.run import judge_night
from vitbench.judging.groups import against_eager
from vitbench.records.result import Command
from vitbench.trends.baseline import StoredNights
from vitbench.trends.nights import Night


def night(launcher, *formats, stored=None, device="cpu", **options):
    return judge_night(launcher.observer(**options), [ready(*formats, device=device)], Command.RUN, stored)


def verdicts(result):
    return {case.id: case.verdict and str(case.verdict) for case in result.cases}


def test_only_a_right_suspect_gets_confirming_rounds_and_only_a_right_file_hazards():
    launcher = FakeLauncher(calls_us={"fx": 1200, "aoti": 1200}, errors={"aoti": 0.1})
    result = night(launcher, "torchscript", "fx", "aoti")
    assert verdicts(result) == {"eager": "ok", "torchscript": "ok", "fx": "slow", "aoti": "broken"}
    assert launcher.log[:3] == [("round", "eager torchscript fx aoti")] * 3
    assert sorted(launcher.log[3:5]) == [("hazards", "fx"), ("hazards", "torchscript")]
    assert launcher.log[5:] == [("renew", ""), *[("round", "eager fx")] * 10]


def test_parity_only_takes_no_round_and_a_case_that_ran_out_of_memory_is_checked_again():
    launcher = FakeLauncher(starved_once=["fx"])
    assert verdicts(night(launcher, "fx", parity_only=True)) == {"eager": "ok", "fx": "ok"}
    assert sorted(launcher.log) == [("check", "eager"), ("check", "fx"), ("check", "fx"), ("hazards", "fx")]


@pytest.mark.parametrize("parity_only", [False, True])
def test_a_failed_capture_costs_the_graph_and_not_the_verdict(parity_only):
    result = night(FakeLauncher(uncapturable=("fx",)), "fx", device="cuda", cuda_graphs=True, parity_only=parity_only)
    assert (result.cases[1].verdict, [each.kind for each in result.cases[1].findings]) == ("ok", ["not_captured"])


def test_a_case_that_is_faster_than_eager_and_slower_than_last_night_is_slow():
    stored = StoredNights([Night.of(night(FakeLauncher(calls_us={"aoti": 500}), "aoti"))], [])
    assert verdicts(night(FakeLauncher(calls_us={"aoti": 510}), "aoti", stored=stored))["aoti"] == "ok"
    result = night(FakeLauncher(calls_us={"aoti": 600}), "aoti", stored=stored)
    assert (verdicts(result)["aoti"], [change.change for change in result.changes]) == ("slow", ["slower"])


def test_observing_changes_nothing_that_it_is_given():
    group = against_eager(ready("fx"), None)
    (observed,) = FakeLauncher().observer().observe([group])
    assert (group, len(observed.rounds)) == (against_eager(ready("fx"), None), 3)
