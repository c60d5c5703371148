"""What a launch saw under load."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vitbench.records.errors import Failure
from vitbench.records.launch import Check


@dataclass(frozen=True)
class Stretch:
    """A second or less of calls, and the memory in use once every caller had come to rest."""

    calls: int
    wall_us: float
    heap_bytes: int | None = None
    resident_bytes: int | None = None
    device_bytes: int | None = None


@dataclass(frozen=True)
class Served:
    """One launch. There are too many answers to keep, so they are counted as they come."""

    callers: int
    calls: int = 0
    wrong_calls: int = 0
    first_wrong: Check | None = None
    overwritten_calls: int = 0
    """Those whose answer changed after it was returned. They are not among `wrong_calls`."""
    calls_until_fault: int | None = None
    """To the end of the stretch that had the first of either kind."""
    stretches: tuple[Stretch, ...] = ()
    """Without the first, in which the callers warm up."""
    latencies: Mapping[float, int] = field(default_factory=dict)
    """How many calls of `stretches` took each number of microseconds."""
    filled_memory: bool = False
    """It was stopped early, before it could exhaust the machine's."""
    failure: Failure | None = None

    @property
    def is_faulty(self) -> bool:
        return bool(self.wrong_calls or self.overwritten_calls or self.failure)


@dataclass(frozen=True)
class UnderLoad:
    together: Served
    alone: Served
    """With one caller. Where only one was asked for, this is the same launch."""
    soaked: bool = False
    """It was to be called for long enough to show a leak."""
    cores: int = 1
