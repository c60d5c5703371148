"""Reads one GPU's sensors through NVML while launches are timed. It changes no settings."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pynvml

from vitbench.records.environment import GpuReading
from vitbench.system import nvml

# The power cap is not among these: a card under full load always meets it.
_SLOWDOWNS = {
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "heat",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "the power supply's brake",
    pynvml.nvmlClocksEventReasonHwSlowdown: "a hardware slowdown",
}
_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Card:
    handle: Any
    """The NVML handle, or None where NVML does not know the GPU, as under MIG."""

    def read(self, own_processes: int) -> GpuReading:
        """Reads the sensors. Processes are counted, not matched by id, because a container sees its host's ids."""
        milliwatts = self._ask(pynvml.nvmlDeviceGetPowerUsage)
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        slowdowns = {name: None for bit, name in _SLOWDOWNS.items() if (reasons or 0) & bit}
        listed = len(self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ())
        return GpuReading(
            clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            temperature_c=self._ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            power_w=None if milliwatts is None else milliwatts / 1000,
            slowdowns=None if reasons is None else tuple(slowdowns),
            other_processes=listed - own_processes if listed >= max(1, own_processes) else None,
        )

    def power_w_during(self, work: Callable[[], None]) -> float | None:
        readings, done = list[tuple[float, int]](), threading.Event()

        def poll() -> None:
            while (millijoules := self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)) is not None:
                readings.append((time.monotonic(), millijoules))
                if done.wait(_POLL_SECONDS):
                    return

        (polling := threading.Thread(target=poll)).start()
        try:
            work()
        finally:
            done.set()
            polling.join()
        return mean_power_w(readings)

    def _ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return None if self.handle is None else nvml.answer(question, self.handle, *arguments)


def mean_power_w(readings: Sequence[tuple[float, int]]) -> float | None:
    """Returns the mean power from (seconds, millijoules) readings of the GPU's energy counter.

    The counter changes some ten times a second, so only the readings at which it changed count. The time up to its
    second change is left out, while the GPU comes up to speed.
    """
    moves = [after for before, after in pairwise(readings) if after[1] != before[1]][1:]
    if len(moves) < 2:
        return None
    return (moves[-1][1] - moves[0][1]) / 1000 / (moves[-1][0] - moves[0][0])


@contextlib.contextmanager
def watching(uuid: str) -> Iterator[Card]:
    with nvml.session() as has_driver:
        yield Card(nvml.answer(pynvml.nvmlDeviceGetHandleByUUID, uuid) if has_driver else None)
