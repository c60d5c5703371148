"""The MEASURE options. No step changes them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from vitbench.records.case import PATIENCE_SECONDS, Case
from vitbench.records.errors import UsageError
from vitbench.system import machine

_MOST_CALLERS = 256


@dataclass(frozen=True)
class MeasureOptions:
    parity_only: bool = False
    rounds: int = 3
    threads: int = 1
    margin_percent: float | None = None
    cuda_graphs: bool = False
    callers: int | None = None
    soak_seconds: float | None = None
    patience_seconds: float = PATIENCE_SECONDS
    allow: tuple[str, ...] = ()
    max_startup_seconds: float | None = None
    sets_the_runtime: bool = False
    """Whether the file will be served with the settings that it is checked with, as in the script from `ship`."""
    sides_must_beat_eager: bool = False
    """Whether `diff` or `releases` fails a case that is slower than eager, as a run does."""

    def __post_init__(self) -> None:
        if min(self.rounds, self.threads) < 1:
            raise UsageError("rounds and threads must be at least 1.")
        if not 0 <= self.patience_seconds < math.inf:
            raise UsageError("patience must be a number of seconds, from 0 up.")
        if self.threads > (allowed := machine.cores_allowed()):
            quota = ", under this container's CPU quota" if allowed < len(machine.cores()) else ""
            raise UsageError(
                f"--threads {self.threads} needs as many cores, and there are {allowed}{quota}. Give fewer."
            )
        if self.callers is not None and not (type(self.callers) is int and 1 <= self.callers <= _MOST_CALLERS):
            raise UsageError(f"--callers takes a whole number from 1 to {_MOST_CALLERS}, and not {self.callers!r}.")
        soak = self.soak_seconds
        if soak is not None and not (isinstance(soak, int | float) and 0 < soak <= 1e6):
            raise UsageError(f"--soak takes a number of seconds above 0, and up to a million, and not {soak!r}.")

    def require_fit(self, cases: Iterable[Case]) -> None:
        if self.cuda_graphs and all(case.reference.device == "cpu" for case in cases):
            raise UsageError(
                "--cuda-graphs needs a GPU, and every case is on the CPU. Leave it out, or use --device cuda."
            )
