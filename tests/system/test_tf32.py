"""torch has two generations of flags for TF32, and a model's code may set either."""

MODEL = """
import torch, tiny

def make():
    torch.backends.fp32_precision = "tf32"
    model = tiny.ViT(depth=0)
    model.register_forward_pre_hook(refuse_tf32)
    return model

def refuse_tf32(*_):
    backends = torch.backends
    assert "tf32" not in [each.fp32_precision for each in (backends.cudnn.conv, backends.mkldnn.conv)]
    assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
"""
# As when a library sets it while a file loads. Only the C++ core can then undo that.
IN_THE_CORE = """
import json, sys, torch, fast
from vitbench.system.toolchain import open_toolchain

with open_toolchain(sys.executable, 60) as toolchain:
    sys.path.append(str(toolchain.native.folder))
import _vitbench_core

json.dump({"format": "eager", "probes": sys.argv[1], "mode": "load"}, open("job.json", "w"))
_vitbench_core.launch("job.json", lambda: fast.make().eval(), None)
"""


def test_a_model_that_asks_for_tf32_in_the_newer_way_exports_and_runs_in_float32(project):
    (project.folder / "fast.py").write_text(MODEL)
    exported = project("export", "fast.py:make", "--format=fx:export", "--device=cpu", "--strict")
    assert exported.code == 0, exported.out
    (probes,) = project.folder.glob("artifacts/*/probes.pt")
    launched = project.python("-c", IN_THE_CORE, probes)
    assert launched.returncode == 0, launched.stderr
