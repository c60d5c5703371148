"""What a launch saw: raw samples and distances, with nothing decided."""

import math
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
    LARGEST_SHAPE = "largest_shape"
    HAZARDS = "hazards"
    UNDER_LOAD = "under_load"


@dataclass(frozen=True)
class ImageDistance:
    """Compares one image's part of an output with the truth. Sizes are RMS values, relative to the whole output's."""

    error: float = 0.0
    size: float = 0.0
    true_size: float = 0.0
    cosine: float | None = None
    """None where the truth is all zero, or not floating."""
    agreement: float | None = None
    """The share of its labels that are right. For a row of scores, whether the top class is."""


@dataclass(frozen=True)
class Distance:
    """How far one output lies from the truth."""

    rms: float
    """The RMS error of the worst image, in units of each value's noise."""
    worst: float
    """The error of the worst value, in units of its noise."""
    mismatches: int
    """Values that are not finite where the truth is or the reverse, and labels that differ with no tie."""
    max_abs_error: float = 0.0
    tied_labels: int = 0
    """The number of labels that differ where there is a tie."""
    moved_rows: int = 0
    """Tied rows that had to be put back in the truth's order."""
    images: tuple[ImageDistance, ...] = ()
    provisional: bool = False
    """The noise was only a lower bound. So this can show that an answer is right, and never that it is wrong."""

    @property
    def error(self) -> float:
        return max((image.error for image in self.images), default=0.0)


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
    """It is set if the call raised and the launch went on."""
    calls: int = 1
    """If there were several calls, `outputs` come from one that was the worst by some measure."""
    differing_calls: int = 0
    """The number of calls whose outputs were not bitwise equal to the first's."""
    changed_inputs: tuple[int, ...] = ()
    views_of_inputs: tuple[int, ...] = ()
    overwritten_outputs: tuple[int, ...] = ()
    """The indexes of an earlier call's outputs that this call overwrote."""
    kept_answer: str | None = None
    """Where the outputs were saved, so that they can be measured again under more noise. Output N is in `PATH.N`."""


class Purpose(Word):
    """What a turn measures."""

    LATENCY = "latency"
    MEMORY = "memory"
    DEVICE = "device"
    ENERGY = "energy"


@dataclass(frozen=True)
class OtherShape:
    """A probe that is timed besides the usual one."""

    label: str
    probes_file: str
    probe: int
    warm_up_calls: int = 1


@dataclass(frozen=True)
class Turn:
    dropped_calls: int
    least_calls: int
    least_us: int
    purpose: Purpose = Purpose.LATENCY
    shape: OtherShape | None = None


@dataclass(frozen=True)
class Samples:
    """The timings of one turn. If there are replays, the fields after `replay_us` also describe the CUDA graph."""

    wall_us: tuple[float, ...] = ()
    replay_us: tuple[float, ...] = ()
    enqueue_us: tuple[float, ...] = ()
    device_us: tuple[float, ...] = ()
    call_us: float | None = None
    """The mean of calls that were made back to back."""
    lost_share: float = 0.0
    """The share of `wall_us` that was spent waiting for a core. It is 1 for a turn that is of no use at all."""
    added_bytes: int | None = None
    """The memory that one call takes, on top of the loaded model."""


@dataclass(frozen=True)
class Compile:
    stage: Stage
    seconds: float
    probe: int | None = None


@dataclass(frozen=True)
class Observation:
    """What one launch saw."""

    stage: Stage = Stage.START
    probe: int | None = None
    load_us: float | None = None
    warm_up_calls: int | None = None
    calls_until_steady: int | None = None
    startup_us: float | None = None
    """The time from opening the file to the end of its first call at steady speed."""
    call_bytes: int | None = None
    """The memory that one call takes, on top of the loaded model."""
    compiles: tuple[Compile, ...] = ()
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    checks: Sequence[Check] = ()
    turns: Sequence[Sequence[float]] = ()
    replays: Sequence[Sequence[float]] = ()
    """The same turns as a CUDA graph. Where there are any, the figures below are the graph's too."""
    enqueue_us: Sequence[float] = ()
    retaken_turns: int = 0
    disturbed_turns: int = 0
    """The number of `turns` that stayed disturbed."""
    is_too_busy: bool = False
    """Other work took the core so often that the turns give no ratio."""
    at_shapes: Mapping[str, "Observation"] = field(default_factory=dict)
    """The turns and the memory at other shapes, by their labels."""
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
    """The log ratio above which the case counts as slow."""
    tolerated: float = math.inf
    """Where it is not settled whether the case is slow, it passes only if its log ratio is shown to be below this."""
    shape: str | None = None
    """The label of the shape at which the two are timed, or None for the usual one."""


@dataclass(frozen=True)
class Round:
    groups: tuple[Mapping[str, Observation], ...]
    """The launches that may be compared. There is one group, unless memory forced pairs."""
    grouping: Grouping = Grouping.TOGETHER
    one_process: bool = False
    """Whether the GPU's exclusive-process mode, rather than memory, kept the launches apart."""
    confirms: tuple[Comparison, ...] | None = None
    """The suspected slowdowns that this round alone decides. It is None for an ordinary round."""
    seconds: float = 0.0
    """The duration of the whole round."""
    threads: int = 1
