"""Each way in which a file can be slow, beside a file that is not, on a fake launcher."""

from dataclasses import replace

import pytest

from fake_launcher import PROBE, FakeLauncher, ready
from vitbench.cli.options import measure_options
from vitbench.cli.parser import parse
from vitbench.core.checks.groups import across_releases
from vitbench.core.checks.rows import rows_of
from vitbench.core.pipeline.pipeline import judged
from vitbench.core.results.nights import CaseSummary, Night
from vitbench.features.compare.changes import costlier
from vitbench.features.compare.nightly.baseline import StoredNights
from vitbench.features.compare.nightly.history import follow
from vitbench.features.compare.nightly.step import baseline_step
from vitbench.features.compare.two_results import compare
from vitbench.records.answers import Varies
from vitbench.records.gate import Gate
from vitbench.records.launch import Compile, Observation, Stage
from vitbench.records.result import Command
from vitbench.records.target import Target
from vitbench.records.user_file import FileFacts

SIZES = [
    replace(PROBE, label=f"{side}x{side}", varies=Varies.SHAPE, timed_shape=False, shape=(1, (side, side)))
    for side in (4, 12, 16, 20, 32)
]
LARGER = replace(SIZES[0], label="64x64", shape=(1, (64, 64)))


def run(launcher, cases, **options):
    result = judged(launcher.observer(**options), [cases], Command.RUN).result
    return Gate().of_result(result), result.cases[-1]


def kinds(case):
    return {str(finding.kind) for finding in case.findings}


def widened(case, *more):
    facts = replace(case.facts, answers=replace(case.answers, probes=(PROBE, *SIZES, *more)))
    return replace(case, loadable=replace(case.loadable, model=replace(case.loadable.model, facts=facts)))


def with_sizes(format, *more):
    eager, file = ready(format)
    return [eager, widened(file, *more)]


@pytest.mark.parametrize(
    ("calls_us", "allow", "code", "verdict"),
    [((800, 1250), (), 2, None), ((800, 1250), ("inconclusive",), 0, "ok"), ((1020, 1045), (), 0, "ok")],
)
def test_an_unsettled_speed_passes_only_if_three_margins_are_ruled_out(calls_us, allow, code, verdict):
    launcher = FakeLauncher({"fx": lambda number: calls_us[number % 2]})
    exit_code, case = run(launcher, ready("fx"), patience_seconds=0, allow=allow)
    assert exit_code == code
    assert case.verdict == verdict
    assert "inconclusive" in kinds(case)


@pytest.mark.parametrize(("call_us", "code"), [(500, 0), (1040, 2)])
def test_one_round_passes_only_a_file_that_is_far_from_its_limit(call_us, code):
    assert run(FakeLauncher({"fx": call_us}), ready("fx"), rounds=1, patience_seconds=0)[0] == code


def test_a_machine_that_is_too_busy_gives_no_ratio_and_no_pass():
    code, case = run(FakeLauncher({"fx": 100}, observed={"eager": {"is_too_busy": True}}), ready("fx"))
    assert code == 2
    assert case.latency.speedup is None
    assert "too busy" in case.findings[0].message


@pytest.mark.parametrize(("largest_us", "code"), [(18_000, 3), (6000, 0)])
def test_a_file_must_keep_up_at_its_largest_shape_too(largest_us, code):
    launcher = FakeLauncher({"fx": 500}, at_largest={"fx": Observation(turns=((largest_us,),))})
    exit_code, case = run(launcher, with_sizes("fx"))
    assert exit_code == code
    assert case.latency.speedup == 2
    assert case.latency.largest[0].speedup == 9000 / largest_us
    assert any("32x32" in finding.message for finding in case.findings) == bool(code)


def test_a_largest_shape_that_could_not_be_timed_does_not_pass():
    code, case = run(FakeLauncher({"fx": 500}, at_largest={"fx": Observation()}), with_sizes("fx"))
    assert code == 2
    assert "32x32" in case.findings[0].message


@pytest.mark.parametrize(("call_bytes", "is_reported"), [(176_000_000, True), (40_000_000, False)])
def test_a_call_that_takes_far_more_memory_than_eagers_is_reported(call_bytes, is_reported):
    observed = {"eager": {"call_bytes": 9_000_000}, "fx": {"call_bytes": call_bytes}}
    _, case = run(FakeLauncher({"fx": 500}, observed=observed), ready("fx"))
    assert case.call_bytes == call_bytes
    assert ("call_memory" in kinds(case)) == is_reported


@pytest.mark.parametrize("parity_only", [False, True])
@pytest.mark.parametrize("format", ["fx", "aoti"])
@pytest.mark.parametrize(("seconds", "code"), [(1, 3), (3, 0)])
def test_a_start_beyond_the_limit_is_slow(format, parity_only, seconds, code):
    launcher = FakeLauncher({format: 500}, startup_us=2e6)
    exit_code, case = run(launcher, ready(format), max_startup_seconds=seconds, parity_only=parity_only)
    assert exit_code == code
    assert case.startup_us == 2e6
    assert ("startup" in kinds(case)) == bool(code)
    assert (("load", format) in launcher.log) == (format == "aoti")


@pytest.mark.parametrize(("before_us", "after_us", "changes"), [(1e6, 2e6, ["startup"]), (1e4, 9e4, [])])
def test_a_start_that_grew_is_a_change(before_us, after_us, changes):
    old, new = (CaseSummary.of(run(FakeLauncher(startup_us=time), ready("fx"))[1]) for time in (before_us, after_us))
    assert [change.change for change in costlier("fx", old, new, None)] == changes


@pytest.mark.parametrize(("compiled_probes", "code"), [((1, 2, 3, 4, 5), 3), ((1, 3), 0)])
def test_a_compile_for_each_new_size_is_slow(compiled_probes, code):
    compiles = tuple(Compile(Stage.OTHER_SHAPES, 1.5, probe) for probe in compiled_probes)
    launcher = FakeLauncher({"compile": 500}, observed={"compile": {"compiles": compiles}})
    exit_code, case = run(launcher, with_sizes("compile"))
    assert exit_code == code
    assert ("recompiles" in kinds(case)) == bool(code)


@pytest.mark.parametrize(
    ("exact_format", "exact_us", "exact_error", "verdict"),
    [("fx", 300, 1e-7, "slow"), ("fx", 900, 1e-7, "ok"), ("fx", 300, 1.0, "ok"), ("torchscript", 300, 1e-7, "ok")],
)
def test_a_lossy_file_must_not_lose_to_a_right_exact_one_of_its_format(exact_format, exact_us, exact_error, verdict):
    eager, exact, lossy = ready(exact_format, "onnx")
    case = replace(lossy.case, target=Target("fx"))
    lossy = replace(lossy, id="int8", case=case, file_facts=FileFacts(lossy="int8 weights"))
    launcher = FakeLauncher({exact_format: exact_us, "onnx": 600}, errors={exact_format: exact_error})
    _, row = run(launcher, [eager, exact, lossy])
    assert row.verdict == verdict
    assert row.latency.speedup > 1


def test_a_launch_on_a_busy_machine_gives_no_latency_for_a_later_comparison():
    _, case = run(FakeLauncher(observed={"fx": {"is_too_busy": True}}), ready("fx"), allow=("inconclusive",))
    assert case.latency is None


def test_later_launches_do_not_hide_a_slow_cold_start():
    launcher, starts_us = FakeLauncher({"fx": 500}), iter([5e6, 1e5, 1e5])
    take_round = launcher.take_round

    def with_the_next_start(*arguments):
        launcher.startup_us = next(starts_us)
        return take_round(*arguments)

    launcher.take_round = with_the_next_start
    assert run(launcher, ready("fx"), max_startup_seconds=1)[0] == 3


@pytest.mark.parametrize(
    "worse", [{"at_largest": {"fx": Observation(turns=((18_000,),))}}, {"startup_us": 1.2e6}], ids=["shape", "start"]
)
def test_a_limit_that_was_met_and_is_now_missed_fails_a_comparison(worse):
    usual = {"at_largest": {"fx": Observation(turns=((6000,),))}, "startup_us": 0.9e6}
    good, bad = (
        judged(FakeLauncher({"fx": 500}, **how).observer(max_startup_seconds=1), [with_sizes("fx")], Command.RUN).result
        for how in (usual, {**usual, **worse})
    )

    def changes(old, new):
        return [change.change for change in compare(old, new, 5).changes]

    assert set(changes(good, bad)) == {"slower"}
    assert changes(bad, bad) == changes(good, good) == changes(bad, good) == []
    nights = [replace(night, created=f"2026-01-0{day}T00:00:00Z") for day, night in enumerate([good, bad, bad], 1)]
    assert [change.change for change in follow(nights, 3).changes] == ["slower"]


def across_two_sides(before_us, after_us, margin_percent, **how):
    """Returns the verdicts of a file on both sides of a `diff`. Each time is a pair, for even and for odd rounds."""
    sides = [ready("fx"), [case.in_release(1) for case in ready("fx")]]
    launcher = FakeLauncher()
    launcher._call_us = lambda loadable, number: (
        1000 if loadable.format == "eager" else (before_us, after_us)[loadable.release][number % 2]
    )
    groups = launcher.observer(patience_seconds=0).observe([across_releases(sides, margin_percent, **how)])
    return [row.verdict for row in rows_of(groups).values() if row.format == "fx"]


def test_being_slower_than_eager_does_not_hide_an_unchecked_speed_against_the_first_side():
    assert across_two_sides((3000, 3000), (2400, 4200), 5) == ["slow", None]


def test_doubt_about_eager_blocks_a_comparison_only_where_it_is_judged_as_a_run():
    assert across_two_sides((800, 1250), (800, 1250), 5) == ["ok", "ok"]
    assert across_two_sides((800, 1250), (800, 1250), 5, must_beat_eager=True) == ["ok", None]


def test_a_large_batch_does_not_take_the_place_of_the_largest_image():
    batch = replace(SIZES[0], label="batch 64", shape=(64, PROBE.shape[1]))
    _, case = run(FakeLauncher({"fx": 500}), with_sizes("fx", batch))
    assert [large.shape for large in case.latency.largest] == ["batch 64", "32x32"]


@pytest.mark.parametrize(("lossy_us", "verdict"), [(6000, "slow"), (1000, "ok")])
def test_a_lossy_file_must_not_lose_to_its_twin_at_the_largest_shape(lossy_us, verdict):
    eager, exact, lossy = ready("fx", "onnx")
    lossy = replace(lossy, id="int8", case=replace(lossy.case, target=Target("fx")), file_facts=FileFacts(lossy="int8"))
    at_largest = {"fx": Observation(turns=((2000,),)), "int8": Observation(turns=((lossy_us,),))}
    launcher = FakeLauncher({"fx": 600, "onnx": 300}, at_largest=at_largest)
    assert run(launcher, [eager, widened(exact), widened(lossy)])[1].verdict == verdict


@pytest.mark.parametrize(("lossy_us", "verdict"), [(6000, "slow"), (1000, "ok")])
@pytest.mark.parametrize("wider", ["fx", "int8"])
def test_twins_with_other_ranges_are_compared_at_the_largest_shape_of_both(wider, lossy_us, verdict):
    eager, exact, lossy = ready("fx", "onnx")
    lossy = replace(lossy, id="int8", case=replace(lossy.case, target=Target("fx")), file_facts=FileFacts(lossy="int8"))
    files = [widened(file, *[LARGER] * (file.id == wider)) for file in (exact, lossy)]
    at_largest = {"fx": Observation(turns=((2000,),)), "int8": Observation(turns=((lossy_us,),))}
    assert run(FakeLauncher({"fx": 600, "onnx": 300}, at_largest=at_largest), [eager, *files])[1].verdict == verdict


@pytest.mark.parametrize(("twin_is_wider", "code"), [(True, 2), (False, 0)])
def test_a_largest_shape_that_the_twin_takes_but_was_not_tried_on_is_not_checked(twin_is_wider, code):
    eager, exact, lossy = ready("fx", "onnx")
    lossy = replace(lossy, id="int8", case=replace(lossy.case, target=Target("fx")), file_facts=FileFacts(lossy="int8"))
    between = replace(LARGER, label="48x48", shape=(1, (48, 48)))
    files = [widened(exact, *[LARGER] * twin_is_wider), widened(lossy, between)]
    assert run(FakeLauncher({"fx": 600, "onnx": 300}), [eager, *files])[0] == code


def night(day, largest_us, step=None, file_us=500, more=(), **options):
    """`largest_us` is the file's time at its largest shape in the first round, and then in all later ones."""
    launcher, (first_us, later_us) = FakeLauncher({"fx": file_us}), largest_us
    take_round = launcher.take_round

    def with_the_next_time(loadables, pairs, as_graphs, earlier, shapes):
        call_us = later_us if earlier else first_us
        launcher.at_largest = {"fx": Observation(turns=((call_us or 1,),), is_too_busy=call_us is None)}
        return take_round(loadables, pairs, as_graphs, earlier, shapes)

    launcher.take_round = with_the_next_time
    result = judged(launcher.observer(**options), [with_sizes("fx", *more)], Command.RUN, step).result
    return replace(result, created=f"2026-01-{day:02}T00:00:00Z")


def after(*nights):
    return baseline_step(StoredNights([Night.of(result) for result in nights]))


@pytest.mark.parametrize(("later_us", "codes"), [(6000, [3, 3, 3]), (2500, [2, 3, 3]), (2200, [0, 0, 0])])
def test_stored_results_show_a_slowdown_at_the_largest_shape_that_still_beats_eager(later_us, codes):
    nights = [night(day, [2000 if day < 9 else later_us] * 2) for day in range(1, 13)]
    gated = night(2, [later_us] * 2, after(nights[0]))
    results = compare(nights[0], nights[-1], 5), follow(nights, 3), gated
    assert [Gate().of_result(result) for result in results] == codes


def test_one_unlucky_round_at_the_largest_shape_fails_neither_that_night_nor_a_later_comparison():
    first = night(1, [2000, 2000])
    unlucky = night(2, [4000, 2000], after(first))
    assert Gate().of_result(unlucky) == 0
    assert Gate().of_result(compare(first, unlucky, 5)) == 0


def test_lucky_first_rounds_at_the_largest_shape_do_not_clear_a_slowdown():
    nights = [night(1, [2000, 2000])]
    for day, first_us in enumerate([2600, 2350, 2350], 2):
        nights.append(night(day, [first_us, 2600], after(*nights)))
    assert [Gate().of_result(result) for result in nights[1:]] == [3, 3, 3]


def test_a_suspect_that_cannot_be_timed_again_is_not_checked():
    assert Gate().of_result(night(2, [4000, None], after(night(1, [2000, 2000])))) == 2


def test_more_rounds_settle_a_slowdown_at_the_largest_shape():
    old, new = (night(day, [call_us] * 2, rounds=12) for day, call_us in [(1, 2000), (2, 2500)])
    assert Gate().of_result(compare(old, new, 5)) == 3


def test_a_largest_shape_that_the_stored_result_lacks_is_not_checked():
    old, new = night(1, [2000, 2000]), night(2, [2000, 2000], more=[LARGER])
    gated = night(3, [2000, 2000], after(old, new), more=[LARGER])
    assert [Gate().of_result(result) for result in (compare(old, new, 5), follow([old, new], 3), gated)] == [2, 2, 2]


def test_history_keeps_a_slowdown_that_stands_when_another_one_recovers():
    nights = [
        night(day, [2600 if 12 <= day <= 14 else 2000] * 2, file_us=500 if day < 9 else 750) for day in range(1, 18)
    ]
    assert Gate().of_result(follow(nights, 3)) == 3


def test_a_limit_that_was_not_settled_does_not_count_as_met():
    _, case = run(FakeLauncher({"fx": 500}, at_largest={"fx": Observation(turns=((9500,),))}), with_sizes("fx"))
    assert case.verdict == "ok"
    assert CaseSummary.of(case).meets_limit == {}


def test_a_limit_that_was_met_counts_although_another_was_not_settled():
    def result(largest_us):
        at_largest = {"fx": Observation(turns=((largest_us,),))}
        launcher = FakeLauncher({"fx": lambda number: (1020, 1045)[number % 2]}, at_largest=at_largest)
        return judged(launcher.observer(patience_seconds=0), [with_sizes("fx")], Command.RUN).result

    good = result(8900)
    assert "inconclusive" in kinds(good.cases[-1])
    assert [change.change for change in compare(good, result(10_400), 5).changes] == ["slower"]


@pytest.mark.parametrize(("allow", "code"), [((), 2), (("inconclusive",), 0)])
def test_shapes_at_which_a_model_with_state_is_not_timed_are_not_checked(allow, code):
    eager, file = with_sizes("fx")
    model = replace(file.loadable.model, facts=replace(file.facts, stateful=True))
    file = replace(file, loadable=replace(file.loadable, model=model))
    assert run(FakeLauncher({"fx": 500}), [eager, file], allow=allow)[0] == code


@pytest.mark.parametrize(("before", "verdict"), [(ready("fx"), None), (with_sizes("fx"), "ok")])
def test_a_largest_shape_that_the_first_side_lacks_is_not_checked(before, verdict):
    sides = [before, [case.in_release(1) for case in with_sizes("fx")]]
    groups = FakeLauncher().observer().observe([across_releases(sides, 5)])
    assert list(rows_of(groups).values())[-1].verdict == verdict


@pytest.mark.parametrize(("flags", "expected"), [((), False), (("--fail-on=slow",), True), (("--accept",), True)])
def test_diff_judges_the_speed_against_eager_where_that_can_fail_it(flags, expected):
    assert measure_options(parse(["diff", "HEAD", *flags])).sides_must_beat_eager == expected
