"""The choice of device, and what is tied to one, with a fake GPU."""

from types import SimpleNamespace

import pynvml
import pytest

from vitbench.core.artifacts.stored_cases import other_hardware
from vitbench.records.environment import CudaDevice, Installation
from vitbench.records.errors import UsageError
from vitbench.records.manifest import Hardware
from vitbench.system import machine, nvml
from vitbench.system.toolchain import Toolchain

CARDS = (nvml.Gpu("GPU-0", "Old card", 1, "580.1"), nvml.Gpu("GPU-1", "NVIDIA H100", 80, "580.1"))
H100 = CudaDevice("NVIDIA H100", "GPU-1", "9.0")


def toolchain(cards=(), devices=(), cuda="13.0"):
    installation = Installation("3.11.7", "", "2.14.1", "", "", cuda, None, devices, None, (), {}, ())
    native = SimpleNamespace(compiler=machine.Compiler("g++", "12"))
    return Toolchain(SimpleNamespace(workdir="."), installation, cards, native)


@pytest.fixture(autouse=True)
def no_mask(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_auto_takes_the_gpu_where_there_is_one():
    assert toolchain().resolve("auto") == "cpu"
    assert toolchain(CARDS, (H100,)).resolve("auto") == "cuda"


def test_auto_refuses_a_gpu_that_torch_cannot_use_unless_it_is_hidden_on_purpose(monkeypatch):
    with pytest.raises(UsageError, match="CPU build"):
        toolchain(CARDS, cuda=None).resolve("auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert toolchain(CARDS).resolve("auto") == "cpu"


def test_an_index_past_the_last_gpu_is_refused():
    with pytest.raises(UsageError, match="no cuda:1"):
        toolchain(CARDS, (H100,)).resolve("cuda:1")


def test_the_card_is_matched_by_uuid_and_not_by_index():
    environment = toolchain(CARDS, (H100,)).environment(["cuda"], 1)
    assert environment.device_name == "NVIDIA H100"
    assert environment.gpu_memory_bytes == 80
    assert environment.driver == "580.1"


def test_what_nvml_cannot_answer_is_none(monkeypatch):
    def refuse(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    answers = {"Init": None, "Shutdown": None, "DeviceGetCount": 1, "DeviceGetHandleByIndex": 7}
    answers |= {"DeviceGetUUID": "GPU-1", "DeviceGetName": "MIG", "SystemGetDriverVersion": "580.1"}
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", refuse)
    assert nvml.gpus() == (nvml.Gpu("GPU-1", "MIG", None, "580.1"),)


def test_compiled_code_needs_the_instructions_and_the_gpu_that_it_was_made_for():
    here = Hardware(("x86_64", "avx2"), "9.0")
    assert other_hardware(Hardware(("x86_64",), "9.0"), here) is None
    assert "avx512f" in other_hardware(Hardware(("x86_64", "avx512f"), "9.0"), here).reason
    assert "8.0" in other_hardware(Hardware(("x86_64",), "8.0"), here).reason
