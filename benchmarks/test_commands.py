"""How long the commands themselves take."""

import contextlib
import statistics
import subprocess
import sys
import time

import pytest

from launching import DEVICE
from vitbench.system.toolchain import open_toolchain

BY_HAND = """
import sys, timm, torch, torchvision
name, dtype, batch, file = sys.argv[1:]
model = torchvision.models.vit_b_32() if name == "vit_b_32" else timm.create_model(name)
like = {"device": "cuda", "dtype": getattr(torch, dtype)}
with torch.no_grad():
    program = torch.export.export(model.eval().to(**like), (torch.randn(int(batch), 3, 224, 224, **like),))
    torch._inductor.aoti_compile_and_package(program, package_path=file)
"""


def seconds(work, times=1):
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def succeeds(project, *arguments, **environment):
    def work():
        ran = project(*arguments, **environment)
        assert ran.code == 0, ran.out + ran.err
        assert "not settled" not in ran.err

    return work


def test_help(project):
    print(f"\n--help: {(taken := seconds(succeeds(project, '--help'), 9)):.3f} s")
    assert taken < 0.3


def test_an_export_with_nothing_to_do(project):
    (export := succeeds(project, "export", "vit_tiny_patch16_224", "--device=cpu"))()
    print(f"\nexport: {(taken := seconds(export, 5)):.2f} s")
    assert taken < 1


def test_a_run_of_one_small_model(project):
    succeeds(project, "export", "vit_tiny_patch16_224", "--device=cpu")()
    importing = seconds(lambda: project.python("-c", "import torch, timm"), 5)
    running = seconds(succeeds(project, "run", "--margin=50"), 3)
    print(f"\nrun: {running:.1f} s, which is {running / importing:.1f} times the import's {importing:.2f} s")
    assert running < 8 * importing


def test_the_first_native_build(tmp_path, monkeypatch):
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(tmp_path))
    with open_toolchain(sys.executable, 600) as toolchain:
        print(f"\nbuild: {(taken := seconds(lambda: toolchain.native.ensure(toolchain.workers))):.0f} s")
    assert taken < 90


@pytest.mark.skipif(DEVICE != "cuda", reason="no NVIDIA driver reports a GPU here")
def test_the_cuda_suite(project, tmp_path, monkeypatch):
    def by_hand():
        compiles = [(name, "float16", batch) for name in ("vit_base_patch16_224", "vit_b_32") for batch in ("1", "64")]
        with contextlib.ExitStack() as stack:
            started = [
                stack.enter_context(subprocess.Popen([sys.executable, "-c", BY_HAND, *each, tmp_path / f"{index}.pt2"]))
                for index, each in enumerate([*compiles, ("vit_base_patch16_224", "float32", "1")])
            ]
        assert [process.returncode for process in started] == [0] * 5

    cache = {"VITBENCH_CACHE_DIR": str(tmp_path / "cache")}
    exporting = seconds(succeeds(project, "export", "--suite=cuda", "--force", **cache))
    running = seconds(lambda: project("run", "--device=cuda", **cache))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    compiling = seconds(by_hand)
    print(f"\nexport: {exporting:.0f} s, and by hand {compiling:.0f} s. run: {running:.0f} s")
    assert exporting < 1.3 * compiling
    assert running < 120
