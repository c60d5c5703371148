"""Reserves the GPU while the compiler times kernels, because it picks kernels by those timings and keeps them."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator

from vitbench.formats.inductor import internals
from vitbench.records.job import ANSWERS_FD, CONTROL_FD, TUNED, TUNING


def ask_for_the_gpu_before_timing_kernels() -> None:
    timing_lock = threading.Lock()

    @contextlib.contextmanager
    def exclusive_gpu() -> Iterator[None]:
        if not timing_lock.acquire(blocking=False):  # Timings may be nested.
            yield
            return
        _tell_host(TUNING)
        os.read(CONTROL_FD, 64)
        try:
            yield
        finally:
            _tell_host(TUNED)
            timing_lock.release()

    internals.wrap_kernel_timing(exclusive_gpu())


def _tell_host(event: str) -> None:
    os.write(ANSWERS_FD, json.dumps({"event": event}).encode() + b"\n")
