"""What a launch saw: raw samples and distances, with nothing decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vitbench.records.environment import GpuReading
from vitbench.records.errors import Failure
from vitbench.records.words import Word


class Stage(Word):
    START = "start"
    LOAD = "load"
    FIRST_CALLS = "first_calls"
    WARM_UP = "warm_up"
    CAPTURE = "capture"
    REPLAY = "replay"
    TIMING = "timing"
    LATER_CALLS = "later_calls"
    OTHER_SHAPES = "other_shapes"
    HAZARDS = "hazards"


@dataclass(frozen=True)
class Band:
    """See cpp/core/parity.h."""

    exponent: int
    values: int
    inexact: int
    size: float
    error: float
    peak_error: float


@dataclass(frozen=True)
class Distance:
    """See cpp/core/parity.h."""

    error: float
    peak_error: float
    max_abs_error: float
    cosine: float | None
    top1_agreement: float | None
    mismatches: int
    bands: tuple[Band, ...] = ()


@dataclass(frozen=True)
class Output:
    dtype: str
    shape: tuple[int, ...]
    distance: Distance | None
    """None where the truth has another shape, or there is no truth."""


@dataclass(frozen=True)
class Check:
    stage: Stage
    probe: int
    outputs: tuple[Output, ...] = ()
    wall_us: float | None = None
    failure: Failure | None = None
    """Where the call raised, and the launch went on."""
    calls: int = 1
    """Where there are several, `outputs` hold each value at its worst among them."""
    differing_calls: int = 0
    """How many of them gave other bits than the first."""
    changed_inputs: tuple[int, ...] = ()
    views_of_inputs: tuple[int, ...] = ()
    overwritten_outputs: tuple[int, ...] = ()
    """Those of an earlier answer that this call changed."""


class Purpose(Word):
    """What a turn measures."""

    LATENCY = "latency"
    DEVICE = "device"
    ENERGY = "energy"


@dataclass(frozen=True)
class Turn:
    dropped_calls: int
    least_calls: int
    least_us: int
    purpose: Purpose = Purpose.LATENCY


@dataclass
class LaunchRecord:
    """Filled in as the launch goes."""

    stage: Stage = Stage.START
    probe: int | None = None
    load_us: float | None = None
    warm_up_calls: int | None = None
    calls_until_steady: int | None = None
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    eager: dict[int, tuple[Output, ...]] = field(default_factory=dict)
    """Eager's stored answers, by probe, measured as the launch's own are."""
    swapped: dict[int, tuple[Output, ...]] = field(default_factory=dict)
    """For a few probes, eager's answer to the next one, measured as an answer to this one."""
    checks: list[Check] = field(default_factory=list)
    turns: list[list[float]] = field(default_factory=list)
    replays: list[list[float]] = field(default_factory=list)
    """The same turns as a CUDA graph. Where there are any, the figures below are the graph's too."""
    enqueue_us: list[float] = field(default_factory=list)
    device_us: list[float] = field(default_factory=list)
    sustained_call_us: float | None = None
    sustained_power_w: float | None = None
    gpu_before: GpuReading | None = None
    gpu_after: GpuReading | None = None
    failure: Failure | None = None

    def forget_turns(self) -> None:
        self.turns, self.replays, self.enqueue_us = [], [], []


class Seating(Word):
    TOGETHER = "together"
    PAIRS = "in pairs"
    ALONE = "one by one"


@dataclass(frozen=True)
class Round:
    groups: tuple[Mapping[str, LaunchRecord], ...]
    """The launches that may be compared. There is one group, unless memory forced pairs."""
    seating: Seating = Seating.TOGETHER
    one_process: bool = False
    """It was the card's exclusive-process mode that kept them apart, and not memory."""
