"""What a launch saw: raw samples and distances, with nothing decided."""

from collections.abc import Mapping, Sequence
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
    UNDER_LOAD = "under_load"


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
class ImageDistance:
    """See cpp/core/parity.h."""

    cosine: float | None
    size_ratio: float | None
    top_class: int | None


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
    images: tuple[ImageDistance, ...] = ()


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


@dataclass(frozen=True)
class Samples:
    """What one turn measured. Where there are replays, the figures after them are the CUDA graph's too."""

    wall_us: tuple[float, ...] = ()
    replay_us: tuple[float, ...] = ()
    enqueue_us: tuple[float, ...] = ()
    device_us: tuple[float, ...] = ()
    call_us: float | None = None
    """The mean of calls that were made back to back."""
    lost_share: float = 0.0
    """How much of the turn the launch was kept waiting for a core. All of it, where its container was throttled."""


@dataclass(frozen=True)
class Compile:
    stage: Stage
    seconds: float


@dataclass(frozen=True)
class Observation:
    """What one launch saw."""

    stage: Stage = Stage.START
    probe: int | None = None
    load_us: float | None = None
    warm_up_calls: int | None = None
    calls_until_steady: int | None = None
    compiles: tuple[Compile, ...] = ()
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    eager: Mapping[int, tuple[Output, ...]] = field(default_factory=dict)
    """Eager's stored answers, by probe, measured as the launch's own are."""
    swapped: Mapping[int, tuple[Output, ...]] = field(default_factory=dict)
    """For a few probes, eager's answer to the next one, measured as an answer to this one."""
    checks: Sequence[Check] = ()
    turns: Sequence[Sequence[float]] = ()
    replays: Sequence[Sequence[float]] = ()
    """The same turns as a CUDA graph. Where there are any, the figures below are the graph's too."""
    enqueue_us: Sequence[float] = ()
    retaken_turns: int = 0
    disturbed_turns: int = 0
    """Those of `turns` that stayed disturbed."""
    device_us: Sequence[float] = ()
    sustained_call_us: float | None = None
    sustained_power_w: float | None = None
    gpu_before: GpuReading | None = None
    gpu_after: GpuReading | None = None
    failure: Failure | None = None


class Grouping(Word):
    """How many launches of a round were alive at once."""

    TOGETHER = "together"
    PAIRS = "in pairs"
    ALONE = "one by one"


@dataclass(frozen=True)
class Comparison:
    """One case's speed against another's, by their keys."""

    key: str
    baseline: str
    limit: float
    """Beyond this log ratio it is slow."""


@dataclass(frozen=True)
class Round:
    groups: tuple[Mapping[str, Observation], ...]
    """The launches that may be compared. There is one group, unless memory forced pairs."""
    grouping: Grouping = Grouping.TOGETHER
    one_process: bool = False
    """It was the card's exclusive-process mode that kept them apart, and not memory."""
    confirms: tuple[Comparison, ...] | None = None
    """The suspects that it alone is to decide on. None for an ordinary round."""
    seconds: float = 0.0
    """How long all of it took."""
