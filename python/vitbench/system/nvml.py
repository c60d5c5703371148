"""Reads facts about the GPUs from the NVIDIA driver. It changes nothing."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    uuid: str | None
    name: str | None
    memory_bytes: int | None
    driver: str | None
    one_process: bool = False
    """It is in exclusive-process mode."""


def answer(question: Callable[..., Any], *arguments: Any) -> Any:
    """Calls an NVML function. Returns None if it fails, as some do in a container or under MIG."""
    try:
        return question(*arguments)
    except pynvml.NVMLError:
        return None


@contextlib.contextmanager
def session() -> Iterator[bool]:
    """Yields whether there is a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield False
        return
    try:
        yield True
    finally:
        answer(pynvml.nvmlShutdown)


def gpus() -> tuple[Gpu, ...]:
    """Returns every GPU, whatever CUDA_VISIBLE_DEVICES says. Match them to torch's devices by UUID."""
    with session() as has_driver:
        count = answer(pynvml.nvmlDeviceGetCount) if has_driver else 0
        handles = [answer(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count or 0)]
        return tuple(
            Gpu(
                uuid=answer(pynvml.nvmlDeviceGetUUID, handle),
                name=answer(pynvml.nvmlDeviceGetName, handle),
                memory_bytes=getattr(answer(pynvml.nvmlDeviceGetMemoryInfo, handle), "total", None),
                driver=answer(pynvml.nvmlSystemGetDriverVersion),
                one_process=answer(pynvml.nvmlDeviceGetComputeMode, handle)
                == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            )
            for handle in handles
            if handle is not None
        )


def free_bytes(uuid: str) -> int | None:
    """Returns a GPU's free memory, or None if NVML cannot say."""
    with session() as has_driver:
        handle = answer(pynvml.nvmlDeviceGetHandleByUUID, uuid) if has_driver else None
        return None if handle is None else getattr(answer(pynvml.nvmlDeviceGetMemoryInfo, handle), "free", None)
