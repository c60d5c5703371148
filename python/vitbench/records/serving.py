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
    """The number of calls whose answer changed after it was returned. They are not among `wrong_calls`."""
    calls_until_fault: int | None = None
    """The number of calls up to the end of the stretch that had the first wrong or overwritten answer."""
    stretches: tuple[Stretch, ...] = ()
    """The first stretch, in which the callers warm up, is left out."""
    latencies: Mapping[float, int] = field(default_factory=dict)
    """How many calls of `stretches` took each number of microseconds."""
    filled_memory: bool = False
    """Whether the launch was stopped early, before it could exhaust the machine's memory."""
    failure: Failure | None = None

    @property
    def is_faulty(self) -> bool:
        return bool(self.wrong_calls or self.overwritten_calls or self.failure)


@dataclass(frozen=True)
class UnderLoad:
    together: Served
    alone: Served
    """The launch with one caller. If only one was asked for, it is the same as `together`."""
    soaked: bool = False
    """Whether the run was meant to be long enough to show a leak."""
    cores: int = 1
