"""No more jobs share a card than it has room for."""

from types import SimpleNamespace

import pytest

from vitbench.core.artifacts.context import ExportContext
from vitbench.system import nvml


@pytest.mark.parametrize(
    ("devices", "free_gib", "jobs"),
    [(["cuda"], 80, 16), (["cuda", "cpu"], 9, 2), (["cuda"], 1, 1), (["cpu"], 1, 16), (["cuda"], None, 16)],
)
def test_jobs_are_limited_by_the_cards_free_memory(monkeypatch, devices, free_gib, jobs):
    monkeypatch.setattr(nvml, "free_bytes", lambda uuid: free_gib and free_gib << 30)
    toolchain = SimpleNamespace(cuda_device=lambda device: None if device == "cpu" else SimpleNamespace(uuid="GPU-0"))
    assert ExportContext(toolchain, None, None, 16).within_gpu_memory(devices).jobs == jobs
