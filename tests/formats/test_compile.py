"""`compile` has no file, and no sample holds one of its compiles."""

from types import SimpleNamespace

from driving import kinds, message
from vitbench.core.launching.launches import Launch
from vitbench.core.speed import compiles
from vitbench.records.job import CoreJob
from vitbench.records.launch import Stage, Turn

MODEL = """
import torch

class Changes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.image_size, self.head, self.mode = 8, torch.nn.Linear(8, 4), "early"

    def forward(self, x):
        self.count()
        return self.head(x) if self.mode == "early" else self.head(x.contiguous())

    @torch.compiler.disable
    def count(self):
        CALLS.append(None)
        self.mode = "early" if len(CALLS) < 5 else "late"

CALLS = []

class OptedOut(torch.nn.Module):
    def __init__(self, scale=False):
        super().__init__()
        self.image_size, self.body, self.scale = 8, torch.nn.Linear(8, 4), scale
        self.body.forward = torch.compiler.disable(self.body.forward)

    def forward(self, x):
        return self.body(x * 2 if self.scale else x)

def nearly_opted_out():
    return OptedOut(scale=True)

def one_part_used():
    model = Changes()
    model.unused = torch.nn.Linear(64, 64)
    return model
"""
TURN = Turn(1, 2, 0)
COMPILED = {"event": "compiled", "seconds": 2.0}


def launch_that_says(*lines):
    said = iter([{"event": "enter", "stage": "timing", "probe": 0}, *lines])
    process = SimpleNamespace(pid=0, next_line=lambda _: next(said), tell=lambda _: None, close=lambda: None)
    job = CoreJob("compile", None, "", "cpu", tf32=False, stateful=False)
    (launch := Launch(process, SimpleNamespace(deadline=lambda _: 0), (), "", job)).wait_until_warm()
    return launch


def turn(wall_us):
    return {"event": "turn", "wall_us": [wall_us]}


def test_a_turn_with_a_compile_in_it_is_taken_again():
    launch = launch_that_says(turn(10), COMPILED, turn(2e6), COMPILED, COMPILED, turn(4e6), turn(11))
    assert [launch.take(TURN).wall_us for _ in range(2)] == [(10,), (11,)]
    assert [each.stage for each in launch.seen.compiles] == [Stage.TIMING] * 3
    assert "3 more times" in compiles.findings([launch.seen])[0].message


def test_a_launch_that_never_stops_compiling_fails():
    launch = launch_that_says(*[COMPILED, turn(2e6)] * 100)
    assert launch.take(TURN) is None and "every turn" in launch.seen.failure.reason


def test_it_is_checked_with_its_compile_time_and_its_recompiles(project):
    (project.folder / "changes.py").write_text(MODEL)
    exported = project("export", "changes.py:one_part_used", "--format=compile", "--device=cpu", "--strict")
    assert exported.code == 0 and "left to run" in exported.out
    ran = project.check_parity()
    case = ran.case("/compile/")
    assert case["verdict"] == "ok", case["findings"]
    assert case["artifact"] is None, case["findings"]
    assert case["compile_seconds"] > 0 and ran.case("/eager/")["compile_seconds"] is None
    assert kinds(case) == {"recompiles"}

    ran = project("run", "--parity-only", "--json=out.json", TORCHDYNAMO_DISABLE="1")
    assert ran.code == 2 and "Unset it" in message(ran.case("/compile/"), "not_judged")


def test_it_is_not_judged_where_nothing_or_next_to_nothing_was_compiled(project):
    (project.folder / "changes.py").write_text(MODEL)
    project("export", "changes.py:OptedOut", "changes.py:nearly_opted_out", "--format=compile", "--device=cpu")
    ran = project.check_parity()
    assert ran.code == 2
    assert "compiled nothing" in message(ran.case("OptedOut/compile/"), "not_judged")
    assert "0.0% of the weights" in message(ran.case("nearly_opted_out/compile/"), "not_judged")
