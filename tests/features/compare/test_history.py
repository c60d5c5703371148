"""`vitbench history`, and the rule of `run --baseline`."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from made_up import case, command, created, result, write
from vitbench.core.results.nights import Night
from vitbench.features.compare.nightly.baseline import Baseline, StoredNights
from vitbench.features.compare.nightly.change_points import find_steps
from vitbench.records.result import Result


@pytest.fixture
def history(tmp_path):
    def run(nights, *flags):
        for number, content in enumerate(reversed(nights)):  # File names say nothing of the order.
            write(tmp_path / f"{number:03}.json", content)
        return command(tmp_path, "history", tmp_path, *flags)

    return run


def nights_of(slowdowns, **environment):
    return [result([case("a", slowdown)], night, **environment) for night, slowdown in enumerate(slowdowns)]


def test_a_step_is_dated_with_what_else_changed_that_night(history):
    nights = nights_of([1] * 12) + nights_of([1.08] * 16, torch="2.15.0")[12:]
    code, changes = history(nights)
    (step,) = changes.values()
    assert code == 3
    assert step["change"] == "slower"
    assert step["since"] == created(12)
    assert step["ratio"] == pytest.approx(1.08)
    assert "torch 2.14.1 → 2.15.0" in step["message"]


@pytest.mark.parametrize(
    ("slowdowns", "code", "words"),
    [
        ([1] * 12 + [1.5] + [1] * 3, 0, []),
        ([1] * 12 + [1.5] * 2, 0, []),
        ([1] * 12 + [1.1] * 10, 3, ["slower"]),
        ([1] * 12 + [1.1] * 11, 0, ["slower"]),
        ([1] * 12 + [1.1] * 4 + [1] * 3, 0, ["slower", "faster"]),
        ([1] * 12 + [1.1] * 12 + [1.3] * 3, 3, ["slower"]),
    ],
)
def test_one_bad_night_is_no_step_and_an_old_or_undone_one_fails_nothing(history, slowdowns, code, words):
    exited, changes = history(nights_of(slowdowns))
    assert exited == code
    assert [word for _, word in changes] == words


def test_a_break_fails_on_its_first_night_and_a_vanished_case_too(history):
    nights = [result([case("a"), case("b")], 0), result([case("a")], 1), result([case("a", verdict="broken")], 2)]
    code, changes = history(nights)
    assert code == 1
    assert {key: change["since"] for key, change in changes.items()} == {
        ("a", "broke"): created(2),
        ("b", "vanished"): created(1),
    }


def test_a_run_of_some_cases_makes_no_others_vanish(history):
    assert history([result([case("a"), case("b")], 0), {**result([case("a")], 1), "partial": True}]) == (0, {})


def test_a_check_makes_no_case_of_a_run_vanish(history):
    nights = [result([case("a")], 0), {**result([case("file")], 1), "command": "check"}]
    assert ("a", "vanished") not in history(nights)[1]


@pytest.mark.parametrize(
    ("tonight", "code"), [([case("1")], 0), ([case("1", verdict="broken")], 1), ([], 1), ([case("1", verdict=None)], 2)]
)
def test_the_shards_of_a_sweep_are_one_night(history, tonight, code):
    def shard(night, number):
        cases = tonight if (night, number) == (2, 1) else [case(str(number))]
        return {**result(cases, night + number / 100), "command": "sweep", "shard": [number, 12], "partial": True}

    assert history([shard(night, number) for night in range(3) for number in range(1, 13)])[0] == code


def test_runs_of_other_cases_do_not_age_a_break(history):
    others = [{**result([case("b")], 1 + hour / 24), "partial": True} for hour in range(1, 13)]
    assert history([result([case("a")], 0), result([case("a", verdict="broken")], 1), *others])[0] == 1


def test_memory_on_the_gpu_is_followed_by_history_and_the_baseline(history):
    nights = [result([case("a", peak_device_bytes=10 if night < 8 else 30)], night) for night in range(12)]
    assert history(nights, "--fail-on=memory")[0] == 1
    *stored, now = (Night.of(msgspec.convert(each, Result)) for each in nights[:9])
    assert [each.change for each in Baseline.of(StoredNights(stored), now.environment, 5).other_changes(now)] == [
        "device_memory"
    ]


def test_each_machine_is_a_series_of_its_own(history):
    assert history(nights_of([1] * 8) + nights_of([2] * 14, device_name="A100")[8:]) == (0, {})


def test_there_is_no_step_across_a_change_of_driver(history, capsys):
    assert history(nights_of([1] * 8, driver="580") + nights_of([2] * 14, driver="590")[8:]) == (2, {})
    assert "driver changed from 580 to 590" in capsys.readouterr().out


def test_costs_are_followed_and_fail_only_when_asked_to(history):
    nights = [result([case("a", export_seconds=10 if night < 8 else 20)], night) for night in range(12)]
    assert history(nights)[0] == 0
    assert list(history(nights)[1]) == [("a", "export_time")]
    assert history(nights, "--fail-on=export_time")[0] == 1


def test_a_foreign_file_is_named_and_skipped_and_a_newer_one_is_refused(history, tmp_path, capsys):
    write(tmp_path / "other.json", [1, 2])
    assert history(nights_of([1, 1]))[0] == 0
    assert "other.json" in capsys.readouterr().out
    write(tmp_path / "newer.json", {"schema": 2})
    assert history([])[0] == 2


def test_creep_is_found_though_no_night_stands_out_and_fails_anew_as_it_goes_on(history):
    creeping = [1.0] * 10 + [1.002**night for night in range(90)]
    assert [history(nights_of(creeping[:count]))[0] for count in (20, 30, 42, 52)] == [0, 3, 0, 3]


def test_a_step_that_noise_hid_at_first_is_dated_where_it_began(history):
    slowdowns = [1.0] * 20 + [1.06, 1.06, 1.02] * 4 + [1.06] * 3
    code, changes = history(nights_of(slowdowns))
    assert code == 3
    assert changes["a", "slower"]["since"] == created(20)


def test_there_is_no_step_across_a_change_of_allocator(history):
    nights = nights_of([1] * 8, allocator={}) + nights_of([2] * 14, allocator={"MALLOC_CONF": "thp:never"})[8:]
    assert history(nights) == (2, {})
    assert history(nights, "--fail-on=incomplete")[0] == 1


@pytest.mark.parametrize(
    ("tonight", "words"),
    [
        (result([case("a")], 2, device_name="A100"), "only one night of A100"),
        (result([case("a", latency=None)], 2), "did not time it"),
        ({**result([case("a")], 2), "shard": [1, 2], "partial": True}, "lacks shard 2/2"),
        ({**result([case("a")], 2), "cases": 0}, "cannot be read"),
    ],
)
def test_a_newest_night_that_was_not_compared_is_incomplete(history, capsys, tonight, words):
    assert history(nights_of([1, 1]), "--fail-on=incomplete")[0] == 0
    capsys.readouterr()
    assert [history([*nights_of([1, 1]), tonight], *flags)[0] for flags in ([], ["--fail-on=incomplete"])] == [2, 1]
    said = capsys.readouterr().out
    assert words in said
    assert "nothing got worse" not in said


def test_only_one_whole_night_is_excused(history):
    (night,) = nights_of([1])
    assert [history([night], *flags)[0] for flags in ([], ["--fail-on=incomplete"])] == [0, 1]
    assert history([{**night, "shard": [1, 2], "partial": True}])[0] == 2
    assert history([result([case("a", kinds=["stale"])])])[0] == 2
    assert history([{**night, "cases": 0}, result([case("a")], 1)])[0] == 2


def test_an_accepted_night_starts_the_series_of_a_new_machine(history):
    assert history([*nights_of([1, 1]), {**result([case("a")], 2, device_name="A100"), "accepted": True}])[0] == 0


@pytest.mark.parametrize(("remedy", "code"), [("Raise --soak.", 1), ("Check its name.", 0)])
def test_a_stored_short_soak_stays_a_gap_and_an_old_comparison_does_not(history, tmp_path, remedy, code):
    findings = [{"kind": "incomplete", "message": "said", "remedy": remedy}]
    assert history([*nights_of([1]), result([case("a", findings=findings)], 1)], "--fail-on=incomplete")[0] == code
    assert command(tmp_path, "compare", tmp_path / "001.json", tmp_path / "000.json", "--fail-on=incomplete")[0] == code


@pytest.mark.parametrize("verdict", ["slow", "broken"])
def test_a_pass_names_a_case_that_has_always_failed(history, capsys, verdict):
    assert history([result([case("a", verdict=verdict)], night) for night in range(3)])[0] == 0
    assert f"but a run fails on 1 {verdict}" in capsys.readouterr().out


@given(st.lists(st.floats(-1, 1), max_size=60), st.floats(-5, 5))
def test_steps_are_beyond_the_least_size_and_apart(values, level):
    steps = find_steps([level + value for value in values], 0.03, 2.5)
    assert all(abs(step.size) > 0 and 3 <= step.index <= len(values) - 3 for step in steps)
    assert find_steps([level] * len(values), 0.03, 2.5) == []


@pytest.mark.parametrize(
    ("past", "tonight", "slower"),
    [
        ([1.0] * 10, case("a", 1.04), False),
        ([1.0] * 10, case("a", 1.06), True),
        ([1.0] * 10, case("a", pace=1.06), True),
        ([1.0], case("a", pace=1.5), False),
        ([1.0, 1.03, 0.99, 1.04, 1.0, 0.97, 1.02, 1.03, 0.98, 1.0], case("a", 1.1), False),
        ([0.5] * 20 + [1.0] * 10, case("a", 1.0), True),
    ],
)
def test_tonight_must_be_beyond_the_good_nights_by_the_margin_and_their_spread(past, tonight, slower):
    *stored, now = (Night.of(msgspec.convert(each, Result)) for each in [*nights_of(past), result([tonight], 99)])
    found = Baseline.of(StoredNights(stored), now.environment, 5).slowdown("a", now.cases["a"], now.created)
    assert (found is not None and found.ratio > 1.05) == slower
