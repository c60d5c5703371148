"""What a verdict costs beside `script_check.py`: seconds on ViT-B/16, and images through a toy model."""

import sys
import time

import pytest
import timm
import torch

import script_check
from vitbench.system.toolchain import open_toolchain

MODEL = "vit_base_patch16_224"
COUNTED = """import os, sys, tiny

class Counted(tiny.ViT):
    def forward(self, x):
        if log := os.environ.get("IMAGE_LOG"):
            with open(log, "a") as stream:
                print("launch" if "_vitbench_core" in sys.modules else "reference", len(x), file=stream)
        return super().forward(x)
"""


@pytest.fixture(autouse=True)
def empty_reference_cache(tmp_path, monkeypatch):
    """The native build is made once for each torch, and is no part of a verdict's cost. So it is shared."""
    with open_toolchain(sys.executable, 900) as toolchain:
        toolchain.native.ensure(toolchain.workers)
        cache = toolchain.native.folder.parents[1]
    for name in ("native", "installations"):
        (tmp_path / name).symlink_to(cache / name)
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(tmp_path))


def save_onnx(model, side, file, **options):
    free_batch = [{0: torch.export.Dim.DYNAMIC}]
    torch.onnx.export(model.eval(), (torch.randn(2, 3, side, side),), file, dynamic_shapes=free_batch, **options)


@pytest.fixture(scope="module")
def files(project):
    """Two right files, and one whose last block has a tanh GELU and a larger epsilon."""
    torch.manual_seed(0)
    model = timm.create_model(MODEL)
    torch.save(model.state_dict(), project.folder / "weights.pth")
    save_onnx(model, 224, project.folder / "first.onnx", verbose=False)
    save_onnx(model, 224, project.folder / "second.onnx", opset_version=21, verbose=False)
    model.blocks[-1].mlp.act, model.blocks[-1].norm2.eps = torch.nn.GELU("tanh"), 1e-2
    save_onnx(model, 224, project.folder / "wrong.onnx", verbose=False)


def seconds(command):
    start = time.monotonic()
    return command(), time.monotonic() - start


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("flags", "checks"),
    [
        (["--parity-only"], [("first.onnx", [0], 3), ("second.onnx", [0], 1.5), ("wrong.onnx", [1], 1.5)]),
        ([], [("first.onnx", [0, 3], 2)]),
    ],
    ids=["parity", "timed"],
)
def test_seconds(project, row, flags, checks):
    script = [script_check.__file__, "first.onnx", MODEL, "weights.pth", *flags]
    runs = [seconds(lambda: project.python(*script)) for _ in range(3)]
    assert [done.returncode for done, _ in runs] == [0, 0, 0]
    by_hand, met = sorted(taken for _, taken in runs)[1], []
    for file, exit_codes, most in checks:
        command = ["check", file, f"--model=timm:{MODEL}", "--weights=weights.pth", "--device=cpu", *flags]
        ran, taken = seconds(lambda command=command: project(*command))
        print(f"\n{ran.err}")
        assert ran.code in exit_codes, ran.out
        measured = f"{taken:.1f} s, {taken / by_hand:.2f} times the script's {by_hand:.1f} s"
        row(" ".join(["check", file, *flags]), f"{most} times the script", measured)
        met.append(taken <= most * by_hand)
    assert all(met)


@pytest.mark.parametrize(("batch", "most"), [(1, (130, 50)), (32, (900,))])
def test_images(project, row, batch, most):
    """Eager's launch is counted apart, for it warms up by the clock and so a toy model gets hundreds of calls."""
    from tiny import SIDE, ViT

    (project.folder / "counted.py").write_text(COUNTED)
    torch.manual_seed(0)
    torch.save((model := ViT()).state_dict(), project.folder / "toy.pth")
    met = []
    for number, limit in enumerate(most):
        save_onnx(model, SIDE, project.folder / f"toy{number}.onnx", opset_version=20 + number, verbose=False)
        (log := project.folder / "images.log").write_text("")
        flags = ["--model=counted.py:Counted", "--weights=toy.pth", f"--batch={batch}", "--device=cpu", "--parity-only"]
        assert project("check", f"toy{number}.onnx", *flags, IMAGE_LOG=str(log)).code == 0
        calls = [line.split() for line in log.read_text().splitlines()]
        images = {job: sum(int(count) for own, count in calls if own == job) for job in ("reference", "launch")}
        measured = f"{images['reference']}, and {images['launch']} in eager's launch"
        row(f"images for file {number + 1} at batch {batch}", str(limit), measured)
        met.append(images["reference"] <= limit)
    assert all(met)
