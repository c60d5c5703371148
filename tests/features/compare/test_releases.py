"""`vitbench releases`, with local interpreters. No second torch is downloaded."""

import site
import sys
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import kinds
from made_up import write
from vitbench.features.compare.sides.changes import bisect

TINY = ("--model=tiny.py:vit", "--format=torchscript", "--device=cpu", "--json=out.json")
WITHOUT_PUBLIC_TORCHSCRIPT = """
import sys
class Remover:
    def find_spec(self, name, path, target=None):
        if name == "torch._dynamo" or name.startswith("vitbench."):
            if "torch.jit" in sys.modules:
                vars(sys.modules["torch.jit"]).pop("save", None)
sys.meta_path.insert(0, Remover())
"""


@pytest.fixture(scope="module")
def later_python(tmp_path_factory):
    """This very torch, in an interpreter where `torch.jit.save` has gone."""
    folder = tmp_path_factory.mktemp("later")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "remover.py").write_text(WITHOUT_PUBLIC_TORCHSCRIPT)
    (packages / "here.pth").write_text("\n".join([*site.getsitepackages(), "import remover"]))
    return folder / "bin" / "python"


def test_releases_take_turns_and_a_removed_api_exits_1(shared_project, later_python):
    ran = shared_project(
        "releases", sys.executable, later_python, *TINY, "--rounds=2", "--margin=10000", "--html=page.html"
    )
    id = ran.case("/torchscript/")["id"]
    assert kinds(ran.case("/torchscript/")) >= {"removed_api"}
    if "removed_api" not in kinds(ran.result["releases"][0]["cases"][1]):
        assert ran.code == 1
        assert [(each["id"], each["change"]) for each in ran.result["changes"]] == [(id, "removed_api")]
    assert [len(release["ratios"]) for release in ran.result["releases"]] == [0, 2]
    assert ran.out.count("vs first") == 2


@pytest.mark.thorough
def test_bisect_names_the_first_interpreter_that_shows_the_change(shared_project, later_python):
    latest = later_python.with_name("python3")
    ran = shared_project("releases", sys.executable, later_python, latest, *TINY, "--bisect", "--parity-only")
    if "removed_api" in kinds(ran.result["releases"][0]["cases"][1]):
        pytest.skip("this torch has already lost torch.jit.save")
    assert ran.code == 1
    assert [each["change"] for each in ran.result["changes"]] == ["removed_api"]
    assert f"the first that shows the change is the interpreter {later_python}. " in ran.result["notes"][-1]
    assert f"{later_python} shows the change." in " ".join(ran.out.split()).replace("/ ", "/")


def test_what_was_shipped_runs_under_another_interpreter_and_against_a_baseline(shared_project, later_python):
    assert shared_project("export", "tiny.py:vit", "--format=fx,torchscript", "--device=cpu").code == 0
    assert shared_project("run", "--parity-only", "--python", later_python, "--baseline=results", "--accept").code == 0
    assert shared_project("export", "tiny.py:vit", "--format=fx", "--device=cpu").code == 0
    ran = shared_project.check_parity("--baseline=results")
    assert ran.code == 1
    assert [each["change"] for each in ran.result["changes"]] == ["vanished"]


@given(st.integers(2, 70), st.data())
def test_bisect_finds_the_first_in_log_n_steps_and_steps_over_what_cannot_be_tried(count, data):
    first = data.draw(st.integers(1, count - 1))
    broken, asked = data.draw(st.sets(st.integers(1, count), max_size=3)), []

    def shows_it(index):
        asked.append(index)
        return None if index in broken else index >= first

    found, untried = bisect(count, shows_it)
    assert first in [*untried, found]
    assert set(untried) <= broken
    assert len(asked) <= count.bit_length() + len(broken)


@pytest.mark.thorough
def test_a_case_that_is_slower_than_its_baseline_in_fresh_rounds_too_exits_3(project):
    assert project("export", "tiny.py:vit", "--format=torchscript", "--device=cpu").code == 0
    flags = ("run", "--rounds=1", "--patience=0", "--margin=1000", "--json=out.json")
    night = project(*flags).result
    night["cases"][1]["latency"]["launches"][0]["speedup"] = 1e6
    write(project.folder / "nights" / "1.json", night)
    ran = project(*flags, "--baseline=nights")
    case = ran.case("/torchscript/")
    assert ran.code == 3
    assert [each["change"] for each in ran.result["changes"]] == ["slower"]
    assert case["verdict"] == "slow"
    assert len(case["latency"]["launches"]) == 1 + 10
