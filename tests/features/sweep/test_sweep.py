"""Sweeps on one machine."""

import json
import os
import signal
import time

import pytest

from driving import end, wait_for
from vitbench.system import files

QUICK = ("--format=torchscript", "--device=cpu", "--parity-only", "--json=out.json")
WATCHED = ("watched.py:a", "watched.py:b", "watched.py:c")


def verdicts(result):
    return {case["model"]: case["verdict"] for case in result["cases"] if case["format"] != "eager"}


def built(project):
    """The models that have been built since this was last asked."""
    marks = sorted(project.folder.glob("built-*"))
    for mark in marks:
        mark.unlink()
    return "".join(mark.name[-1] for mark in marks)


def cut_short(project, at, ending):
    """Returns the models that were built until then."""
    (hold := project.folder / f"hold-{at}").touch()
    host = project.start("sweep", *WATCHED, *QUICK)
    wait_for((project.folder / f"built-{at}").exists, host)
    assert len(list(project.scratch.rglob("weights.pt"))) == 0, "an earlier model's files are still there"
    assert end(host, ending) == []
    assert list(project.scratch.iterdir()) == []
    hold.unlink()
    return built(project)


@pytest.mark.thorough
def test_patterns_are_expanded_and_a_bad_model_costs_only_itself(project):
    reports = ("--markdown=out.md", "--html=out.html")
    ran = project(
        "sweep", "TIMM:test_vit[23]", "tiny.py:gone", "faults.py:Crashes", "faults.py:slightly_off", *QUICK, *reports
    )
    assert ran.code == 1
    assert verdicts(ran.result) == (
        {
            "timm:test_vit2": "ok",
            "timm:test_vit3": "ok",
            "tiny.py:gone": None,
            "faults.py:Crashes": "unverifiable",
            "faults.py:slightly_off": "broken",
        }
    )
    assert "[1/5] timm:test_vit2" in ran.err
    assert " left)" in ran.err
    assert "| timm:test_vit3 | cpu float32 b1 160x160 | ok | ok |" in (project.folder / "out.md").read_text()
    assert "<b>timm:test_vit3</b>" in (project.folder / "out.html").read_text()
    assert not (project.folder / "artifacts").exists()


@pytest.mark.thorough
def test_a_sweep_goes_on_where_it_stopped_and_keeps_no_verdict_past_its_end(project):
    assert cut_short(project, "b", signal.SIGKILL) == "ab"
    assert cut_short(project, "c", signal.SIGINT) == "bc"
    ran = project("sweep", *WATCHED, *QUICK)
    assert ran.code == 0
    assert built(project) == "c"
    assert verdicts(ran.result) == dict.fromkeys(WATCHED, "ok")
    assert cut_short(project, "b", signal.SIGKILL) == "ab"


def test_no_verdict_is_kept_past_an_edit_of_the_model(project):
    cut_short(project, "b", signal.SIGKILL)
    tiny = project.folder / "tiny.py"
    tiny.write_text(tiny.read_text().replace("F.gelu", "F.relu"))
    assert cut_short(project, "b", signal.SIGKILL) == "ab"


def test_shards_hold_each_model_once_and_merge(project):
    for number in (1, 2, 3):
        ran = project("sweep", *WATCHED, "tiny.py:vit", f"--shard={number}/3", *QUICK)
        assert list(verdicts(ran.result)) == [WATCHED[number - 1], *["tiny.py:vit"] * (number == 1)]
        (project.folder / f"{number}.json").write_text(json.dumps(ran.result))
    whole = project("report", "3.json", "1.json", "2.json", "--json=out.json")
    assert whole.code == 0
    assert len(whole.result["cases"]) == 8
    assert not (whole.result["partial"])
    part = project("report", "3.json", "1.json", "--json=out.json")
    assert part.code == 2
    assert part.result["partial"]
    assert "not_judged  shard 2/3" in part.out


def test_a_sweep_with_an_unjudged_model_keeps_the_others_for_half_a_day(project):
    def sweep():
        return project("sweep", "watched.py:a", "tiny.py:gone", *QUICK).code, built(project)

    assert sweep() == (2, "a")
    assert sweep() == (2, "")
    newest = max(files.cache_folder().glob("sweeps/*/*.json"), key=os.path.getmtime)
    os.utime(newest, (0, time.time() - 13 * 3600))
    assert sweep() == (2, "a")
