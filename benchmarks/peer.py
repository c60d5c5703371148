"""Times a TorchScript file with another tool, and prints the median in microseconds.

python peer.py TOOL SECONDS FILE DEVICE DTYPE BATCH SIDE
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch

from vitbench.formats.torchscript.functions import jit
from vitbench.system.scheduler import quiet_cores


def torch_timer(call, seconds):
    from torch.utils.benchmark import Timer

    return Timer("call()", globals={"call": call}, num_threads=1).blocked_autorange(min_run_time=seconds).median * 1e6


def pytest_benchmark(call, seconds):
    import pytest

    class Plugin:
        @pytest.fixture
        def timed(self):
            return lambda: (call(), torch.cuda.is_initialized() and torch.cuda.synchronize())

    with tempfile.TemporaryDirectory() as folder:
        test, saved = Path(folder, "test_it.py"), Path(folder, "saved.json")
        test.write_text("def test_it(benchmark, timed):\n    benchmark(timed)\n")
        pytest.main([str(test), "-q", f"--benchmark-max-time={seconds}", f"--benchmark-json={saved}"], [Plugin()])
        return json.loads(saved.read_text())["benchmarks"][0]["stats"]["median"] * 1e6


def do_bench(call, seconds):
    from triton.testing import do_bench

    return do_bench(call, rep=seconds * 1000, return_mode="median") * 1000


if __name__ == "__main__":
    tool, seconds, file, device, dtype, batch, side = sys.argv[1:]
    torch.set_num_threads(1)
    module = jit("load")(file)
    with torch.inference_mode():
        images = torch.randn(int(batch), 3, int(side), int(side), device=device, dtype=getattr(torch, dtype))
        warm = time.monotonic() + 0.5
        while time.monotonic() < warm:
            module(images)
        os.sched_setaffinity(0, quiet_cores(1, sorted(os.sched_getaffinity(0))))
        print(globals()[tool](lambda: module(images), float(seconds)))
