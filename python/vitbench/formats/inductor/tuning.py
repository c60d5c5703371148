"""A compiler picks kernels by timing them, and keeps what it picked. So it must have the GPU to itself then."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator

from vitbench.formats.inductor import internals
from vitbench.records.job import ANSWERS_FD, CONTROL_FD, TUNED, TUNING


def ask_for_the_gpu_before_timing_kernels() -> None:
    asked = threading.Lock()

    @contextlib.contextmanager
    def alone() -> Iterator[None]:
        if not asked.acquire(blocking=False):  # One timing may be made of others.
            yield
            return
        _tell_host(TUNING)
        os.read(CONTROL_FD, 64)
        try:
            yield
        finally:
            _tell_host(TUNED)
            asked.release()

    internals.wrap_kernel_timing(alone())


def _tell_host(event: str) -> None:
    os.write(ANSWERS_FD, json.dumps({"event": event}).encode() + b"\n")
