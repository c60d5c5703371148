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
    def speedup(*flags):
        case = project("run", "--patience=0", "--json=out.json", *flags).case("/onnx/")
        ratio = case["latency"] and case["latency"]["speedup"]
        assert ratio or (case["verdict"] is None and "inconclusive" in kinds(case))
        return ratio

    assert project("export", *MODEL, "--format=onnx", "--device=cpu", "--strict").code == 0
    quiet = speedup()
    with busy_loops():
        busy = [speedup() for _ in range(RUNS)]
    told = ", ".join(f"{ratio:.2f}" if ratio else "withheld" for ratio in busy)
    row(f"a speedup of {quiet:.2f}, on a busy machine", "within 10%, or withheld", told)
    assert all(ratio is None or abs(ratio / quiet - 1) <= 0.1 for ratio in busy)
