"""A GPU made of a CPU, on which torch's CUDA build and vitbench both run unchanged.

| file | stands in for |
| --- | --- |
| cards.cpp | two cards that processes share: contexts, memory and the compute mode |
| runtime.cpp | the CUDA runtime: devices, memory, events and graphs |
| driver.cpp, nvml.cpp | libcuda.so.1 and libnvidia-ml.so.1 |
| operators.cpp | each CUDA operator, by its CPU kernel on the same bytes |
| aoti.cpp | the operators that an AOTI package calls without the dispatcher |

torch's allocator, device guards and graphs, NVRTC, triton and the AOTI compiler and loader are the real ones.
It is synchronous, so it shows no race, and its times mean nothing. Kernels that triton or TorchScript's fuser compile
are loaded and do nothing, so whatever uses them gives wrong numbers.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .building import UnsupportedError, libraries

__all__ = ["CONTEXT_BYTES", "NAME", "SimulatedGpu", "UnsupportedError", "libraries"]

NAME = "Simulated GPU (really a CPU)"
CONTEXT_BYTES = 64 << 20


class Event(NamedTuple):
    pid: int
    card: int
    what: str
    """`context`, `refused`, `out_of_memory`, `kernel_loaded` or `captured`."""


@dataclass(frozen=True)
class SimulatedGpu:
    """Two cards. The processes that are given one folder share them."""

    folder: Path
    memory_bytes: int = 8 << 30
    exclusive: bool = False
    """The compute mode in which a card takes one process at a time."""
    fuser: bool = False
    """Lets TorchScript's fuser run, which reaches NVRTC and spoils the numbers."""
    capability: int = 90
    """As in sm_90."""

    @property
    def environment(self):
        """What to add to a process's environment. The first use builds the libraries."""
        self.folder.mkdir(parents=True, exist_ok=True)
        drivers, operators = libraries()
        return {
            "LD_PRELOAD": str(drivers / "libsimulated_runtime.so"),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(drivers), os.environ.get("LD_LIBRARY_PATH")])),
            "TRITON_LIBCUDA_PATH": str(drivers),  # It would prefer a real driver.
            "PYTORCH_TENSOREXPR": str(int(self.fuser)),
            "SIMULATED_GPU_NAME": NAME,
            "SIMULATED_GPU_FOLDER": str(self.folder),
            "SIMULATED_GPU_OPERATORS": str(operators),
            "SIMULATED_GPU_BYTES": str(self.memory_bytes),
            "SIMULATED_GPU_CONTEXT_BYTES": str(CONTEXT_BYTES),
            "SIMULATED_GPU_CAPABILITY": str(self.capability),
            "SIMULATED_GPU_EXCLUSIVE": str(int(self.exclusive)),
        }

    def events(self, what=None):
        """What the cards have seen, in order."""
        journal = self.folder / "journal"
        lines = map(str.split, journal.read_text().splitlines() if journal.exists() else [])
        return [Event(int(pid), int(card), word) for pid, card, word in lines if what in (None, word)]
