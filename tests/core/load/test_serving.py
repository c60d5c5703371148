"""`--callers` and `--soak`, on files that a user's own script made."""

import re

import pytest

from driving import kinds, message

SCRIPT = """
import torch, served
from vitbench.formats.torchscript.functions import jit

def make(factory, *arguments):
    torch.manual_seed(0)
    return factory(*arguments).eval().requires_grad_(False)

example = (torch.randn(1, 3, 32, 32),)
jit("trace")(make(served.Planted), example).save("right.pt")
torch.export.save(torch.export.export(make(served.Planted), example), "program.pt2")
torch.save(torch.fx.symbolic_trace(make(served.Hangs)), "Hangs.pt")
for name in ("SharedScratch", "CachedInput", "ReusedOutput"):
    jit("script")(make(getattr(served, name))).save(f"{name}.pt")
jit("script")(make(served.Keeps, 65536)).save("leaks.pt")
jit("script")(make(served.Keeps, 65536, 8)).save("cache.pt")
"""


@pytest.fixture(scope="module")
def check(shared_project):
    made = shared_project.python("-c", SCRIPT)
    assert made.returncode == 0, made.stderr
    common = ("--model=served.py:Planted", "--batch=1", "--parity-only", "--json=out.json")
    return lambda *arguments, **environment: shared_project("check", *arguments, *common, **environment)


@pytest.fixture(scope="module")
def loaded(check):
    files = ("right.pt", "program.pt2", "SharedScratch.pt", "CachedInput.pt", "ReusedOutput.pt", "leaks.pt", "cache.pt")
    return check(*files, "--device=cpu", "--callers=4", "--soak=0.7", "--html=out.html", "--markdown=out.md")


@pytest.mark.parametrize("name", ["/eager/", "right.pt", "program.pt2", "cache.pt"])
def test_a_right_file_holds_in_cpp_and_in_python(loaded, name):
    case = loaded.case(name)
    serving = case["serving"]
    assert case["verdict"] == "ok", loaded.out
    assert serving["callers"] == 4, loaded.out
    assert serving["wrong_calls"] == 0, loaded.out
    assert serving["calls"] >= 16 and serving["shares_the_gil"] == (case["format"] != "torchscript")
    assert min(serving[key] for key in ("images_per_second", "p99_us", "single_images_per_second", "single_p99_us")) > 0


@pytest.mark.parametrize("name", ["SharedScratch", "CachedInput", "ReusedOutput"])
def test_what_is_wrong_only_under_several_callers_is_a_race(loaded, name):
    case = loaded.case(name)
    assert loaded.code == 1, loaded.out
    assert case["verdict"] == "broken"
    assert "race" in kinds(case), loaded.out
    assert 0 < case["serving"]["wrong_calls"] <= case["serving"]["calls"]
    assert "wrong_output" not in kinds(case)


def test_a_leak_is_found_and_sized(loaded):
    case = loaded.case("leaks.pt")
    assert case["verdict"] == "broken", loaded.out
    assert case["findings"][0]["kind"] == "leak", loaded.out
    assert case["serving"]["growth_bytes_per_call"] == pytest.approx(65536, rel=0.1)


def test_the_reports_set_the_figures_beside_one_callers(loaded, shared_project):
    assert re.search(r"under load +callers +calls +wrong +images/s +vs 1 caller +p99 +p99 of 1 caller", loaded.out)
    assert "Callers of eager, fx take turns at Python's GIL" in loaded.out
    assert "| under load | callers |" in (shared_project.folder / "out.md").read_text()
    page = (shared_project.folder / "out.html").read_text()
    assert page.count('aria-label="p99, from one caller to all"') == len(loaded.result["cases"])


@pytest.mark.thorough
def test_a_deadlock_ends_at_the_timeout(check):
    ran = check("Hangs.pt", "--device=cpu", "--callers=2", "--soak=0.5", "--timeout=15")
    assert ran.code == 1, ran.out
    assert "deadlock" in message(ran.case("Hangs.pt"), "timed_out")


def test_on_a_gpu_each_caller_has_a_stream_and_a_leak_of_its_memory_is_found(check, new_gpu):
    ran = check("right.pt", "leaks.pt", "--device=cuda", "--callers=2", "--soak=0.7", **new_gpu().environment)
    right, leaks = ran.case("right.pt"), ran.case("leaks.pt")
    assert right["verdict"] == "ok", ran.out
    assert right["serving"]["wrong_calls"] == 0, ran.out
    assert "GPU memory grows by" in message(leaks, "leak"), ran.out
    assert leaks["serving"]["growth_bytes_per_call"] == pytest.approx(65536, rel=0.1)
