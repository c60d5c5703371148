"""The pytest fixture, as a model's own repository would use it."""

import json
import shutil

import warm_start

TESTS = """
import sys
import faults, tiny, torch, warm_start

def test_nothing_heavy_is_loaded_for_other_tests():
    assert [name for name in sys.modules if name.startswith("vitbench.")] == ["vitbench._pytest_plugin"]

def test_right(vitbench):
    warm_start.fork_the_servers()
    warm_start.ignore_other_work()
    outcome = vitbench(tiny.vit, format="torchscript", device="cpu", rounds=2, patience=0, margin=10000)
    assert outcome.case("torchscript")["route"] == "script"

def test_wrong(vitbench):
    vitbench(faults.slightly_off, format="torchscript", device="cpu", parity_only=True)

def test_a_file(vitbench):
    torch.manual_seed(0)
    torch.save(torch.fx.symbolic_trace(tiny.vit().eval()), "mine.pt")
    assert vitbench.check("mine.pt", model=tiny.vit, device="cpu", parity_only=True).case("mine")["verdict"] == "ok"
"""


def test_the_fixture_fails_a_wrong_export_and_gives_pytest_benchmark_the_timings(project):
    (project.folder / "test_mine.py").write_text(TESTS)
    shutil.copy(warm_start.__file__, project.folder)
    done = project.python("-m", "pytest", "-p", "no:xdist", "test_mine.py", "--benchmark-json=saved.json")
    assert "1 failed, 3 passed" in done.stdout, done.stdout
    assert "wrong_output" in done.stdout
    assert "test_wrong - Failed: Fails: " in done.stdout
    saved = json.loads((project.folder / "saved.json").read_text())["benchmarks"]
    assert sorted((each["name"].split("/")[1], each["stats"]["rounds"]) for each in saved) == [
        ("eager", 2),
        ("torchscript", 2),
    ]
