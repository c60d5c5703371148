"""`--baseline`: no retry, creep or gap passes it."""

import json

import pytest

from made_up import case, created, result, write
from nightly_gate import Nightly
from vitbench.cli.main import main
from vitbench.features.compare.nightly.baseline import Baseline, StoredNights
from vitbench.records.errors import UsageError
from vitbench.system import allocator

STRICT = "--fail-on=incomplete"
CLOSING = ("Passes", "Fails", "Incomplete")


@pytest.fixture
def night(tmp_path):
    return Nightly(tmp_path / "nights")


@pytest.fixture
def closing_line(capsys):
    return lambda: [line for line in capsys.readouterr().out.splitlines() if line.startswith(CLOSING)][-1]


@pytest.mark.parametrize(("change", "code"), [({"slowdown": 1.1}, 3), ({"pace": 1.2}, 3), ({"formats": ("fx",)}, 1)])
def test_a_change_fails_every_retry_until_it_is_undone(night, change, code):
    assert [night("--accept", STRICT), night(STRICT), night(STRICT)] == [0, 0, 0]
    assert [night(**change) for _ in range(12)] == [code] * 12
    assert night(formats=("aoti", *change.get("formats", ()))) == 0


@pytest.mark.parametrize("change", [{"slowdown": 1.1}, {"formats": ("fx",)}])
def test_an_accepted_change_fails_neither_the_baseline_nor_history(night, change):
    for _ in range(10):
        night()
    assert all(night(**change) for _ in range(3))
    assert main(["history", str(night.folder)]) != 0
    assert night("--accept", **change) == 0
    assert [each["current"] for each in night.changes.values()] == [False] * len(night.changes) != []
    assert night(STRICT, **change) == 0
    assert night.changes == {}
    assert main(["history", str(night.folder)]) == 0


def test_a_slowdown_is_dated_by_its_first_night(night):
    assert [night(slowdown=each) for each in (1, 1, 1.1, 1.1)] == [2, 0, 3, 3]
    assert night.changes["aoti", "slower"]["since"] == created(2)


def test_accept_exits_as_a_plain_run_and_needs_a_baseline(night, capsys):
    assert night() == 2
    assert night("--accept", error=0.1) == 1
    assert night("--accept", slowdown=3) == 3
    assert main(["run", "--accept"]) == 2
    assert "--accept needs --baseline" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--results={}/elsewhere", "--json={}/out.json"])
def test_an_accepted_night_reaches_the_baseline_wherever_the_result_goes(night, tmp_path, flag):
    night()
    assert night("--accept", flag.format(tmp_path), slowdown=1.2) == 0
    assert night(slowdown=1.2) == 0
    assert len(list(tmp_path.rglob("*.json"))) == 4


def test_accept_is_refused_before_any_timing_where_it_could_not_be_stored(night):
    night.folder.touch()
    with pytest.raises(UsageError, match="is a file"):
        night("--accept")


@pytest.mark.parametrize(
    "between",
    [
        lambda night: night("--margin=50", slowdown=1.1),
        lambda night: night("--fail-on=none", slowdown=1.1),
        lambda night: night("--parity-only"),
        lambda night: night("--accept", "--parity-only"),
        lambda night: night("--accept", formats=("fx",), partial=True),
        lambda night: night("--accept", slowdown=1.1, device_name="another"),
        lambda night: night(error=0.1),
    ],
)
def test_no_other_kind_of_night_accepts_a_slowdown(night, between):
    night()
    for _ in range(6):
        between(night)
    assert night(slowdown=1.1) == 3


def test_a_fallback_fails_again_though_last_night_had_it_too(night):
    for number, kinds in enumerate([[], ["fallback"], ["fallback"]]):
        write(night.folder / f"{number}.json", result([case("a", kinds=kinds)], number))
    stored = StoredNights.read(night.folder)
    *earlier, tonight = stored.nights
    (change,) = Baseline.of(StoredNights(earlier), tonight.environment, 5).other_changes(tonight)
    assert change.change == "fallback"
    assert change.since == created(1)
    assert change.current


def test_creep_fails_once_it_adds_up_to_the_margin(night):
    codes = [night(slowdown=1.004**number) for number in range(16)]
    assert codes == [2] + [0] * 12 + [3] * 3
    assert "the accepted night, 2026-01-01" in night.changes["aoti", "slower"]["message"]


def test_a_gain_that_has_lasted_cannot_be_lost_again(night):
    assert [night(slowdown=each) for each in (1, 0.8, 0.8, 0.8, 1)] == [2, 0, 0, 0, 3]


def test_a_case_near_its_limit_does_not_pass_on_a_lucky_retry(night):
    night("--accept")
    for slowdown in [1.03, 0.99, 1.04, 1.0, 0.97, 1.02, 1.03, 0.98, 1.0]:
        assert night(slowdown=slowdown) == 0
    assert night(slowdown=1.1) == 0
    assert night(slowdown=1.2) == 3
    assert night(slowdown=1.1) == 3
    assert night() == 0


def no_folder(night):
    return {}


def an_empty_folder(night):
    night.folder.mkdir()
    return {}


def another_machine(night):
    night(device_name="another")
    return {}


def another_suite(night):
    night(formats=("fx",), partial=True)
    return {}


def an_untimed_baseline(night):
    night("--parity-only")
    return {}


def a_cut_newest_night(night):
    night(), night()
    night.files[-1].write_bytes(night.files[-1].read_bytes()[:300])
    return {}


def an_empty_newest_night(night):
    night(), night()
    night.files[-1].write_bytes(b"")
    return {}


def a_cut_only_night(night):
    night()
    night.files[0].write_bytes(night.files[0].read_bytes()[:300])
    return {"slowdown": 1.2}


def only_failed_nights(night):
    night(), night(slowdown=1.2)
    night.files[0].unlink()
    return {"slowdown": 1.2}


def another_driver(night):
    night(driver="580")
    return {"driver": "590", "slowdown": 1.2}


def another_allocator(night):
    night(allocator={})
    return {"allocator": {"MALLOC_ARENA_MAX": "1"}, "slowdown": 1.2}


@pytest.mark.parametrize(("flags", "code"), [([], 2), ([STRICT], 1)])
@pytest.mark.parametrize(
    ("gap", "words"),
    [
        (no_folder, "There is no folder"),
        (an_empty_folder, "holds no night"),
        (another_machine, "only of another"),
        (another_suite, "has judged it"),
        (an_untimed_baseline, "the baseline did not time it"),
        (a_cut_newest_night, "cannot be read"),
        (an_empty_newest_night, "cannot be read"),
        (only_failed_nights, "no longer there"),
        (another_driver, "from 580 to 590"),
        (another_allocator, "MALLOC_ARENA_MAX: unset → 1"),
    ],
)
def test_what_was_not_compared_is_incomplete(night, closing_line, gap, words, flags, code):
    assert night(*flags, **gap(night)) == code
    line = closing_line()
    assert "incomplete" in line.lower(), line
    assert words in line, line
    assert night.changes.get(("aoti", "slower")) is None, line


@pytest.mark.parametrize("gap", [another_driver, another_allocator, only_failed_nights, a_cut_only_night])
def test_a_gap_that_could_hide_a_slowdown_stays_until_it_is_accepted(night, gap):
    tonight = gap(night)
    assert [night(STRICT, *flags, **tonight) for flags in ([], [], ["--accept"], [])] == [1, 1, 0, 0]


def test_an_untimed_night_is_incomplete_only_beside_timed_ones(night):
    assert [night("--parity-only", "--accept"), night("--parity-only", STRICT)] == [0, 0]
    assert [night(), night("--parity-only", STRICT)] == [2, 1]


def test_a_new_case_an_old_damaged_night_and_a_foreign_file_leave_nothing_out(night):
    night(), night(), night()
    night.files[1].write_text("{")
    (night.folder / "package.json").write_text('{"name": "site"}')
    assert night(STRICT, formats=("aoti", "fx")) == 0
    assert list(night.changes) == [("fx", "new")]


def test_nights_from_before_allocators_were_recorded_are_still_compared(night):
    night()
    stored = json.loads(night.files[0].read_text())
    del stored["accepted"], stored["environment"]["allocator"]
    write(night.files[0], stored)
    assert night(STRICT, slowdown=1.2, allocator={"transparent_hugepage": "madvise"}) == 3


def test_only_what_bears_on_the_allocator_is_recorded_and_in_one_spelling():
    def settings(on_gpu=False, **variables):
        return allocator.settings(variables, on_gpu=on_gpu)

    assert settings(GLIBC_TUNABLES="a=1:b=2", HOME="x") == settings(GLIBC_TUNABLES="b=2:a=1:") != settings()
    assert settings(LD_PRELOAD="/1/libjemalloc.so") == settings(LD_PRELOAD="/2/libjemalloc.so libz.so") != settings()
    assert settings(PYTORCH_CUDA_ALLOC_CONF="a") == settings() != settings(True, PYTORCH_CUDA_ALLOC_CONF="a")
