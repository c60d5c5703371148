"""The result file."""

from dataclasses import dataclass, field

from vitbench.records.accuracy import ClassLoss
from vitbench.records.case import Budget, Size
from vitbench.records.checklist import Checklist
from vitbench.records.environment import GpuReading
from vitbench.records.finding import Finding
from vitbench.records.manifest import Attempt
from vitbench.records.mix import Mix
from vitbench.records.sketch import Sketch
from vitbench.records.words import Precision, Verdict, Weights, Word

RESULT_SCHEMA = 1


@dataclass(frozen=True)
class Environment:
    torch: str | None = None
    device_name: str | None = None
    torch_commit: str | None = None
    cuda: str | None = None
    cudnn: int | None = None
    driver: str | None = None
    gpu: str | None = None
    gpu_memory_bytes: int | None = None
    cpu: str | None = None
    cpu_cores: int | None = None
    threads: int | None = None
    python: str | None = None
    platform: str | None = None
    compiler: str | None = None
    vitbench: str | None = None
    commit: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    cuda_graphs: bool = False
    allocator: dict[str, str] | None = None
    """The launches' allocator settings. It is None in a result from before they were recorded."""


@dataclass(frozen=True)
class Loss:
    """The details behind the cosine and the top-1 share of a case that is lossy, or is held to a budget."""

    images: int
    """The number of the user's images, or of drawn ones if the user gave none."""
    worst_images: tuple[str, ...] = ()
    min_cosine: float | None = None
    min_top1: float | None = None
    constant_cosine: float | None = None
    """The cosine that one constant answer can reach on those images."""
    constant_top1: float | None = None
    """The share of the images whose class one constant answer gets."""
    top1_at_least: float | None = None
    """The 95% lower confidence bound of the top-1 share on other such images."""


@dataclass(frozen=True)
class Parity:
    error: float | None = None
    allowed: float | None = None
    output: str | None = None
    eager_error: float | None = None
    share_of_limit: float | None = None
    """Above 1, the error breaks the exact standard."""
    peak_error: float | None = None
    peak_allowed: float | None = None
    """This field and `peak_error` are only in results whose files were judged by bands."""
    max_abs_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    images: int | None = None
    loss: Loss | None = None


@dataclass(frozen=True)
class Accuracy:
    """The accuracy on the validation set, as shares."""

    images: int
    eager: float
    file: float
    drop_interval: tuple[float, float]
    """The paired 90% confidence interval of the drop."""
    max_drop: float | None = None
    metric: str | None = None
    """None means top-1."""
    worst_classes: tuple[ClassLoss, ...] = ()
    preprocessing: str | None = None
    class_order: str | None = None
    set_digest: str | None = None
    """A digest of the images and labels."""
    eager_by_part: tuple[float, ...] = ()
    """In eager's row, its score on each interleaved part of the set, so that two results can be compared in pairs."""


@dataclass(frozen=True)
class LaunchTiming:
    wall_us: tuple[float, ...] = ()
    speedup: float | None = None
    gpu_before: GpuReading | None = None
    gpu_after: GpuReading | None = None
    retaken_turns: int = 0
    disturbed_turns: int = 0
    peak_bytes: int | None = None
    """The peak memory on the device that the launch ran on."""


@dataclass(frozen=True)
class AtShape:
    """A case's speed and memory at its largest batch or image size."""

    shape: str
    median_us: float | None = None
    speedup: float | None = None
    call_bytes: int | None = None
    eager_call_bytes: int | None = None
    speedups: tuple[float, ...] = ()
    """The speedup in each round, with the rounds in which `--baseline` timed it again."""


@dataclass(frozen=True)
class Latency:
    median_us: float | None = None
    speedup: float | None = None
    launches: tuple[LaunchTiming, ...] = ()
    speedup_interval: tuple[float, float] | None = None
    least_speedup: float | None = None
    spread_percent: float | None = None
    images_per_second: float | None = None
    samples: int | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    p99_calls: int | None = None
    """The number of calls that `tune` made to measure the p99, if it did."""
    enqueue_us: float | None = None
    device_us: float | None = None
    tflops_per_second: float | None = None
    joules_per_image: float | None = None
    plain_median_us: float | None = None
    """The median without a CUDA graph. It and `graph_gain` are set where all other figures are a CUDA graph's."""
    graph_gain: float | None = None
    largest: tuple[AtShape, ...] = ()
    settings: str | None = None
    """The threads and the runtime's options that it was timed with."""


@dataclass(frozen=True)
class Serving:
    """What `--callers` and `--soak` saw. A figure is None where there were too few calls to give it."""

    callers: int
    calls: int
    wrong_calls: int | None
    """None for a model with state, whose answers cannot be checked."""
    images_per_second: float | None = None
    p99_us: float | None = None
    growth_bytes_per_call: float | None = None
    single_images_per_second: float | None = None
    """The throughput of a single caller, measured in the same way."""
    single_p99_us: float | None = None
    """The p99 of that single caller."""
    seconds: float | None = None
    soaked: bool = False
    """Whether a leak was looked for."""
    cores: int | None = None
    shares_the_gil: bool = False


@dataclass(frozen=True)
class CaseResult:
    id: str
    model: str
    format: str
    device: str
    precision: Precision
    batch: int
    size: Size
    verdict: Verdict | None
    route: str | None = None
    pinned: bool = False
    asked_by_name: bool = False
    variant: str | None = None
    options: str | None = None
    weights: Weights | None = None
    artifact: str | None = None
    artifact_bytes: int | None = None
    export_seconds: float | None = None
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    load_us: float | None = None
    first_call_us: float | None = None
    calls_until_steady: int | None = None
    startup_us: float | None = None
    """The time from opening the file to the end of its first call at steady speed."""
    call_bytes: int | None = None
    """The memory that one call takes on its device, on top of the loaded model."""
    compile_seconds: float | None = None
    """It is set for a format that compiles in each launch."""
    flops: int | None = None
    expected: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    parity: Parity | None = None
    latency: Latency | None = None
    sha256: str | None = None
    file_format: str | None = None
    """What an exporter's file turned out to be."""
    serving: Serving | None = None
    """None where it was not tried under load."""
    eager_precision: Precision | None = None
    """Eager's precision, if the case is checked against eager in a higher precision than its own."""
    covers: tuple[str, ...] = ()
    """The inputs that it was tried on, in words."""
    accuracy: Accuracy | None = None
    threads: int | None = None
    """It is set where a report shows runs with different thread counts."""
    images_chosen_on: int | None = None
    """How many of the user's images its route chose its settings on. They did not judge it."""
    mix: Mix | None = None
    answers: Sketch | None = None
    """A summary that shows if the model's answers have changed. Eager has one, as does a file with a wider promise."""
    checks: Checklist = ()
    """What was to be checked, and how each item ended."""


class Shift(Word):
    """What can happen to a case between two results, besides gaining a finding."""

    BROKE = "broke"
    FIXED = "fixed"
    SLOWER = "slower"
    FASTER = "faster"
    VANISHED = "vanished"
    NEW = "new"
    NEW_WEIGHTS = "new_weights"


@dataclass(frozen=True)
class Change:
    id: str
    change: str
    """A `Shift`, or a kind of finding."""
    message: str = ""
    ratio: float | None = None
    since: str | None = None
    current: bool = True
    """False once it is old or undone. It is then shown, and fails nothing."""
    machine: str | None = None
    after: str | None = None
    """The last torch release seen without the change, if other releases may lie between that and `since`."""


@dataclass(frozen=True)
class Ratio:
    value: float
    interval: tuple[float, float] | None = None

    @property
    def interval_text(self) -> str:
        return f" ({self.interval[0]:.3f} to {self.interval[1]:.3f})" if self.interval else ""


@dataclass(frozen=True)
class Release:
    label: str
    environment: Environment
    cases: tuple[CaseResult, ...]
    ratios: dict[str, Ratio] = field(default_factory=dict)
    """Each case's latency over that in the first release."""


@dataclass(frozen=True)
class Track:
    """One case on one machine, night by night."""

    id: str
    machine: str
    created: tuple[str, ...]
    median_us: tuple[float | None, ...]
    speedup: tuple[float | None, ...]


class Command(Word):
    RUN = "run"
    CHECK = "check"
    COMPARE = "compare"
    HISTORY = "history"
    RELEASES = "releases"
    DIFF = "diff"
    SWEEP = "sweep"
    TUNE = "tune"

    @property
    def is_a_night(self) -> bool:
        """Whether the command measures cases as a nightly run does. The others compare results or pick the fastest."""
        return self in (Command.RUN, Command.CHECK, Command.SWEEP)


@dataclass(frozen=True)
class Result:
    schema: int
    created: str
    environment: Environment
    cases: tuple[CaseResult, ...]
    command: Command = Command.RUN
    partial: bool = False
    """Only some of the exported cases were asked for, so the others have not vanished."""
    changes: tuple[Change, ...] | None = None
    notes: tuple[str, ...] = ()
    releases: tuple[Release, ...] = ()
    before: Release | None = None
    """From `compare`: the older result."""
    history: tuple[Track, ...] = ()
    shard: tuple[int, int] | None = None
    """K of N, counted from 1."""
    best: str | None = None
    """From `tune`: the id of the fastest case that is right."""
    left_out: dict[str, str] = field(default_factory=dict)
    """From `tune`: why a route or a precision was not tried."""
    max_p99_us: float | None = None
    """From `tune`: the limit that the best case had to meet."""
    budget: Budget | None = None
    """From `tune`: the budget that the user gave."""
    accepted: bool = False
    """`--accept` made it the baseline."""
    single_night: bool = False
    """From `history`: there is only one whole night, so an `incomplete` finding fails nothing."""
