"""Calls `torch.compile` as users do, and notifies the host after each compile."""

import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
import torch._inductor.config

from vitbench.formats.compile.coverage import CoverageChecked
from vitbench.formats.inductor.worker import prepare_compiler
from vitbench.records.errors import UsageError
from vitbench.records.job import StoredModel

_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")


def prepare(compiler_cache: str, device: str) -> None:
    if switch := next((name for name in _SWITCHES if os.environ.get(name) == "1"), None):
        raise UsageError(f"{switch}=1 turns torch.compile off, so this would measure eager twice. Unset it.")
    prepare_compiler(compiler_cache, device)
    torch._inductor.config.compile_threads = 1  # A pool of compilers would stay alive during the timing.


def after_each_compile(report: Callable[[float], None]) -> None:
    """Calls `report` after each compile with the seconds that it took."""
    starts: list[float] = []
    torch._dynamo.on_compile_start(lambda _: starts.append(time.perf_counter()))
    torch._dynamo.on_compile_end(lambda _: report(time.perf_counter() - starts.pop()))


def with_coverage_check(compiled: Any, model: StoredModel) -> Any:
    """Wraps a compiled model so that its first call raises if it ran mostly in eager mode."""
    return CoverageChecked(compiled, model)


def from_model(module: torch.nn.Module, model: StoredModel) -> Any:
    torch._dynamo.config.suppress_errors = False  # Otherwise a failed compile would fall back to eager.
    # By default the first shape is compiled as a constant, which is not the code that serves a range.
    return torch.compile(module, dynamic=True if model.reference.dynamic else None)
