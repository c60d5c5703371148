"""`vitbench compare`."""

import json

import pytest

from made_up import case, command, result, write


@pytest.fixture
def compare(tmp_path):
    def run(old, new, *flags, **environment):
        files = write(tmp_path / "old.json", result(old)), write(tmp_path / "new.json", result(new, 1, **environment))
        return command(tmp_path, "compare", *files, *flags)

    return run


@pytest.mark.parametrize(
    ("old", "new", "code", "word"),
    [
        (case("a"), case("a", 1.04), 0, None),
        (case("a"), case("a", 1.1), 3, "slower"),
        (case("a"), case("a", 0.9), 0, "faster"),
        (case("a"), case("a", pace=1.3), 3, "slower"),
        (case("a"), case("a", 1.1, pace=0.5), 3, "slower"),
        (case("a"), case("a", verdict="broken"), 1, "broke"),
        (case("a"), case("a", verdict="unavailable"), 1, "broke"),
        (case("a"), case("a", verdict="broken", expected="broken"), 0, "broke"),
        (case("a", verdict="broken"), case("a", 2, verdict="broken"), 0, None),
        (case("a", verdict="broken"), case("a"), 0, "fixed"),
        (case("a", verdict="unverifiable"), case("a", verdict="broken"), 1, "broke"),
        (case("a"), case("a", verdict=None), 2, None),
        (case("a", verdict=None), case("a", verdict="broken"), 2, "not_judged"),
        (case("a"), case("a", kinds=["fallback"]), 1, "fallback"),
        (case("a", kinds=["fallback"]), case("a", kinds=["fallback"], route="draft_export"), 1, "fallback"),
        (case("a", kinds=["fallback"], route="draft_export"), case("a", kinds=["fallback"]), 0, None),
        (case("a"), case("a", kinds=["removed_api"]), 1, "removed_api"),
        (case("a"), case("a", kinds=["from_a_later_vitbench"]), 0, "from_a_later_vitbench"),
        (case("a"), case("a", kinds=["inconclusive", "host_bound", "throttled", "shared_gpu"]), 0, None),
        (case("a"), case("a", parity={"error": 0.011, "allowed": 0.1}), 0, "error_grew"),
        (case("a", artifact_bytes=100), case("a", artifact_bytes=200), 0, "artifact_size"),
    ],
)
def test_it_exits_on_what_changed(compare, old, new, code, word):
    exited, changes = compare([old], [new])
    assert exited == code
    assert list(changes) == ([("a", word)] if word else [])


def test_a_vanished_case_is_never_silent(compare):
    code, changes = compare([case("a"), case("b")], [case("a"), case("c")])
    assert code == 1
    assert set(changes) == {("b", "vanished"), ("c", "new")}


def test_a_slowdown_has_its_ratio(compare):
    assert compare([case("a")], [case("a", 1.11)])[1]["a", "slower"]["ratio"] == pytest.approx(1.11)


def test_what_is_beyond_only_the_margin_is_inconclusive_even_if_its_own_launches_agree(compare):
    noisy = [case(name, noise=0.2) for name in "bc"]
    assert compare([case("a"), *noisy], [case("a", 1.1), *noisy]) == (0, {})
    assert compare([case("a"), *noisy], [case("a", 1.1), *noisy], "--fail-on=inconclusive")[0] == 1


@pytest.mark.parametrize(("latency", "code"), [(1.3, 2), (0.7, 0)])
def test_a_large_slowdown_that_noise_could_explain_is_not_a_pass(compare, latency, code):
    noisy = [case(name, noise=0.2) for name in "bc"]
    assert compare([case("a"), *noisy], [case("a", latency), *noisy]) == (code, {})


@pytest.mark.parametrize("environment", [{"device_name": "A100"}, {"driver": "590"}, {"threads": 4}])
def test_there_is_no_speed_verdict_across_a_change_of_machine(compare, capsys, environment):
    assert compare([case("a")], [case("a", 2)], **environment) == (2, {})
    assert "Speed is not compared" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (result([case("a", latency=None)]), result([case("a", 2)])),
        (result([case("a")]), result([case("a", latency=None)])),
        (result([case("a", verdict=None)]), result([case("a")])),
        (result([]), result([case("a")])),
        (result([case("a")]), result([case("a", 2)], device_name="A100")),
        (result([case("a")], allocator={}), result([case("a", 2)], allocator={"preloaded": "libjemalloc.so"})),
        ({**result([case("a")]), "shard": [1, 2]}, {**result([case("a")]), "shard": [1, 2]}),
    ],
)
def test_what_was_not_compared_is_incomplete(tmp_path, capsys, old, new):
    files = write(tmp_path / "old.json", old), write(tmp_path / "new.json", new)
    assert command(tmp_path, "compare", *files)[0] == 2
    assert "Incomplete: 1 not fully compared." in capsys.readouterr().out
    assert command(tmp_path, "compare", *files, "--fail-on=incomplete")[0] == 1
    assert "Fails: 1 incomplete (--fail-on incomplete)." in capsys.readouterr().out


def test_a_small_slowdown_that_is_not_settled_is_not_called_no_worse(compare, capsys):
    assert compare([case("a", noise=0.4)], [case("a", 1.1, noise=0.4)]) == (0, {})
    assert "Passes, but the speed of 1 case is not settled." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flops", "said", "closing"),
    [(2000, "grew 2.00×", "Passes, but 1 gained flops."), (999, "fell to 0.9990×", "Passes: nothing got worse.")],
)
def test_any_change_in_flops_is_shown(compare, capsys, flops, said, closing):
    code, changes = compare([case("a", flops=1000)], [case("a", flops=flops)])
    assert code == 0
    assert said in changes["a", "flops"]["message"]
    assert closing in capsys.readouterr().out


@pytest.mark.parametrize("unknown", [1000, None])
def test_the_same_flops_or_none_are_no_change(compare, unknown):
    assert compare([case("a", flops=unknown)], [case("a", flops=1000)]) == (0, {})


def test_a_stale_result_does_not_pass_a_comparison(compare):
    assert compare([case("a")], [case("a", kinds=["stale"])]) == (2, {})


def test_a_hazard_that_was_stored_of_eager_is_its_fault_under_load(compare):
    old, new = (case("a", format="eager", kinds=[kind]) for kind in ("hazard", "eager_under_load"))
    assert compare([old], [new]) == (0, {})


def test_a_first_night_is_not_incomplete_in_a_later_comparison(compare):
    first = case("a", kinds=["incomplete"])
    assert compare([first], [first], "--fail-on=incomplete") == (0, {})


def test_costs_fail_only_when_asked_to(compare):
    assert compare([case("a", peak_host_bytes=100)], [case("a", peak_host_bytes=200)], "--fail-on=memory")[0] == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"schema": 1, "cases": [', "damaged"),
        ('{"benchmarks": []}', "not a vitbench result"),
        ('{"schema": 2, "everything": "different"}', "needs a newer vitbench"),
        (json.dumps({**result([]), "created": "yesterday"}), "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_exits_2(tmp_path, capsys, content, words):
    (tmp_path / "bad.json").write_text(content)
    assert command(tmp_path, "compare", tmp_path / "bad.json", tmp_path / "bad.json")[0] == 2
    assert words in capsys.readouterr().err
