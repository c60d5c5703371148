"""Beside three busy loops a core, a ratio is within 10% of the quiet one, or is withheld."""

import contextlib
import os
import subprocess
import sys

from driving import kinds

# Eager's call is longer than a slice of the scheduler, and the file's is shorter.
MODEL = ("vit_tiny_patch16_224", "--size=32", "--model-kwargs=embed_dim=48", "--model-kwargs=depth=24")
RUNS, LOOPS_A_CORE = 3, 3


@contextlib.contextmanager
def busy_loops():
    """Each gets a session of its own, or the kernel would schedule them as one."""
    command = [sys.executable, "-c", "while True: pass"]
    loops = [subprocess.Popen(command, start_new_session=True) for _ in list(os.sched_getaffinity(0)) * LOOPS_A_CORE]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()


def test_a_ratio_on_a_busy_machine(project, row):
    def case(*flags):
        return project("run", "--patience=0", "--json=out.json", *flags).case("/onnx/")

    assert project("export", *MODEL, "--format=onnx", "--device=cpu", "--strict").code == 0
    quiet = case()["latency"]["speedup"]
    with busy_loops():
        busy, threaded = [case()["latency"]["speedup"] for _ in range(RUNS)], case("--threads=2")
    row(f"a speedup of {quiet:.2f}, on a busy machine", "within 10%", ", ".join(f"{ratio:.2f}" for ratio in busy))
    row("the same on two threads", "withheld", threaded["findings"][0]["message"])
    assert all(abs(ratio / quiet - 1) <= 0.1 for ratio in busy)
    assert threaded["verdict"] is None
    assert "inconclusive" in kinds(threaded)
