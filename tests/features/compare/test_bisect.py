"""What `releases` and `--bisect` say of where a change came. The indexes are stubs, and the verdicts are made up."""

import contextlib
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from stub_indexes import night, nightly
from vitbench.core.presenting import wording
from vitbench.features.compare.releases.bisect import bisect_releases
from vitbench.features.compare.releases.environments import Environments, Torch, parse_torch
from vitbench.features.compare.releases.indexes import Channel
from vitbench.features.compare.sides.changes import changes_across, cuda_mismatch_notes
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import CaseResult, Command, Environment, Release, Result
from vitbench.records.words import Precision, Verdict

OK, BROKEN = Verdict.OK, Verdict.BROKEN


def release(version, verdict, cuda=None):
    case = CaseResult("id", "model", "fx", "cpu", Precision.FLOAT32, 1, (8, 8), verdict)
    return Release(version, Environment(torch=version, cuda=cuda), (case,))


def result_of(*releases):
    changes = tuple(changes_across(releases, [{}] * len(releases)))
    return Result(1, "", releases[-1].environment, releases[-1].cases, Command.RELEASES, False, changes, (), releases)


@dataclass
class FakeComparer:
    environments: Environments
    releases: dict
    """By name. Any other cannot be installed."""

    @contextlib.contextmanager
    def exported(self, torches):
        if missing := [torch for torch in torches if str(torch) not in self.releases]:
            raise UsageError(f"torch {missing[0]} cannot be installed.")
        toolchain = SimpleNamespace(workers=SimpleNamespace(close=lambda: None))
        yield [SimpleNamespace(torch=torch, side=SimpleNamespace(toolchain=toolchain)) for torch in torches]

    def compare(self, releases, timed=True):
        return result_of(*(self.releases[str(each.torch)] for each in releases))


def bisected(indexes, good, bad, verdicts, named=None):
    """Where the change is said to have come, and the last note."""
    releases = {name: release((named or {}).get(name, name), verdict) for name, verdict in verdicts.items()}
    ends = [Torch(Channel.LOCAL, name) if "/" in name else parse_torch(name) for name in (good, bad)]
    result = bisect_releases(FakeComparer(indexes.environments(), releases), ends, Gate())
    assert Gate().of_result(result) is Exit.BROKEN
    ((_, title, _),) = wording.shared_changes(result, Gate())
    return title, result.notes[-1]


def test_the_first_release_is_named_without_doubt_where_the_one_before_it_is_right(indexes):
    said = bisected(indexes, "2.11.0", "2.14.1", {"2.11.0": OK, "2.12.0": OK, "2.12.1": BROKEN, "2.14.1": BROKEN})
    assert said == ("broke since 2.12.1", "The first release that shows the change is 2.12.1.")


@pytest.mark.parametrize("skipped", [{}, {"2.12.0": None}], ids=["not installed", "not judged"])
def test_a_release_that_was_stepped_over_leaves_a_doubt(indexes, skipped):
    title, note = bisected(indexes, "2.11.0", "2.14.1", {"2.11.0": OK, **skipped, "2.12.1": BROKEN, "2.14.1": BROKEN})
    assert title == "broke since 2.12.1 at the latest (not in 2.11.0)"
    assert "unless it is 2.12.0" in note


def test_a_release_that_the_index_does_not_list_for_this_python_leaves_a_doubt(indexes):
    title, note = bisected(indexes, "2.12.0", "2.14.1", {"2.12.0": OK, "2.12.1": OK, "2.14.1": BROKEN})
    assert title == "broke since 2.14.1 at the latest (not in 2.12.1)"
    assert note[:14] == "Of those tried"


def test_an_interpreter_at_the_end_is_not_called_the_first_release(indexes):
    verdicts = {"2.11.0": OK, "2.12.0": OK, "/mine/python": BROKEN}
    _, note = bisected(indexes, "2.11.0", "/mine/python", verdicts, {"/mine/python": "2.12.1"})
    assert "first release" not in note and "or any other package in it" in note
    verdicts["2.12.0"] = BROKEN
    assert bisected(indexes, "2.11.0", "/mine/python", verdicts, {"/mine/python": "2.12.1"})[0] == "broke since 2.12.0"


def test_a_search_from_a_stable_release_reaches_the_nightlies(indexes):
    indexes.add_releases("nightly/cpu", *map(nightly, range(4)))
    named = {"nightly": nightly(0), **{f"nightly:{night(days)}": nightly(days) for days in (1, 2, 3)}}
    verdicts = dict(zip([*named, "2.14.1"], [BROKEN, BROKEN, OK, OK, OK], strict=True))
    assert bisected(indexes, "2.14.1", "nightly", verdicts, named)[0] == f"broke since {nightly(1)}"


def test_a_plain_comparison_names_the_last_release_that_was_judged_without_the_change():
    result = result_of(release("2.11.0", OK), release("2.14.1", None), release("2.16.0", BROKEN))
    assert [(change.since, change.after) for change in result.changes] == [("2.16.0", "2.11.0")]


def test_columns_that_are_built_for_different_versions_of_cuda_are_said_to_be():
    old, new, plain = release("2.11.0", OK, "12.8"), release("2.16.0", OK, "13.0"), release("2.16.0", OK)
    assert cuda_mismatch_notes([new, new]) == []
    assert "2.11.0 for CUDA 12.8, 2.16.0 for CUDA 13.0, 2.16.0 for the CPU" in cuda_mismatch_notes([old, new, plain])[0]
