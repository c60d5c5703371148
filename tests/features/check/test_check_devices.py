"""`vitbench check` on files that were saved on a GPU, with the simulated one."""

import os
import subprocess
import sys

import pytest

from driving import kinds

MODEL = """
import torch, tiny

class Halved(tiny.ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1)) * torch.tensor(0.5)

class Counting(Halved):
    def forward(self, x):
        return super().forward(x) + torch.zeros(10, device=x.device)

def make(kind=Halved):
    torch.manual_seed(0)
    return kind(depth=0).eval()
"""
SCRIPT = """
import torch
from halved import Counting, make
from vitbench.formats.torchscript.functions import jit

torch.set_grad_enabled(False)
x = torch.randn(1, 3, 32, 32)
jit("trace")(make().cuda(), x.cuda(), check_trace=False).save("traced_0.pt")
jit("trace")(make(Counting).cuda(), x.cuda(), check_trace=False).save("tied_0.pt")
torch.save(torch.fx.symbolic_trace(make().cuda()), "graph_0.pt")
torch.save(torch.fx.symbolic_trace(make()), "graph_cpu.pt")
for card in (0, 1):
    program = torch.export.export(make(Counting).cuda(card), (x.cuda(card),))
    torch.export.save(program, f"program_{card}.pt2")
"""


@pytest.fixture(scope="module")
def check(shared_project, new_gpu):
    environment = new_gpu().environment
    (shared_project.folder / "halved.py").write_text(MODEL)
    subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=shared_project.folder, env={**os.environ, **environment}, check=True
    )
    flags = ["--model=halved.py:make", "--parity-only", "--json=out.json"]
    return lambda *arguments: shared_project("check", *arguments, *flags, **environment)


def test_a_file_is_checked_where_it_was_saved_and_its_numbers_stay_on_the_cpu(check):
    ran = check("traced_0.pt", "graph_0.pt", "program_1.pt2", "graph_cpu.pt", "--cuda-graphs")
    for file, device in [("traced_0", "cuda"), ("graph_0", "cuda"), ("program_1", "cuda:1"), ("graph_cpu", "cpu")]:
        case = ran.case(file)
        assert case["device"] == device
        assert case["verdict"] == "ok"
        assert "not_captured" not in kinds(case)


def test_a_file_is_moved_to_another_gpu_unless_its_code_names_its_own(check):
    ran = check("traced_0.pt", "graph_0.pt", "program_0.pt2", "tied_0.pt", "--device=cuda:1")
    assert [(case["device"], case["verdict"]) for case in ran.result["cases"][1:]] == [
        *[("cuda:1", "ok")] * 3,
        ("cuda:1", None),
    ]
    assert "--device cuda:0" in ran.case("tied_0")["findings"][0]["remedy"]
