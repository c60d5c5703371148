"""The jobs that look inside a saved file, and what they see there."""

from dataclasses import dataclass

from vitbench.records.contents import AddedError, WeightsSeen
from vitbench.records.job import GpuUse, Job, Loadable, StoredModel, Tap
from vitbench.records.manifest import ModelFacts


@dataclass(frozen=True)
class HooksJob(Job):
    """Asks whether a file is wrong for want of the hooks on its model's root."""

    module = "vitbench.features.explain.worker.root_hooks"

    loadable: Loadable


@dataclass(frozen=True)
class Hooks:
    """The root's hooks that a call of the file does not run, where that changes its answer."""

    names: tuple[str, ...] = ()
    in_file: bool = False
    """The file holds them, and Python would run them."""
    only_fault: bool = False


@dataclass(frozen=True)
class InsideJob(Job):
    """Holds a file's intermediate values and its weights against the model's, on a probe that it gets wrong."""

    module = "vitbench.features.explain.worker.compare_nodes"

    loadable: Loadable
    probe: int
    gaps: tuple[float | None, ...]
    """For each output that a launch found wrong, its largest difference from the truth, or 0 if that says nothing."""


@dataclass(frozen=True)
class Sought:
    """One of the model's taps, and the file's value that comes nearest to it."""

    tap: Tap
    sources: tuple[int, ...]
    """The taps that it is computed from, with no other tap between."""
    error: float | None
    """Of that value, over the tap's RMS value. None where the file has no value of that size."""
    deviation: tuple[float, float, int, int]
    """How far it lies from the truth, as the fields of a `Deviation`."""
    eager_error: float
    allowed: float
    """Both in the unit of `error`."""
    value: int | None
    """Which of the file's values it is. Taps may share one."""
    labelled: bool
    """The file itself says that the value enters or leaves this module."""
    nodes: tuple[str, ...] = ()
    """In a graph: the node that makes the value, and then those that lead to it from values that are right."""


@dataclass(frozen=True)
class Inside:
    repeated: bool
    """Whether the fault showed in this job too."""
    weights: WeightsSeen
    taps: tuple[Sought, ...] = ()
    last_taps: tuple[int, ...] = ()
    """Those that the wrong outputs are computed from."""
    hidden: str | None = None
    """Why its intermediate values cannot be seen."""


@dataclass(frozen=True)
class RankingJob(Job):
    """Measures the error that each layer of a lossy file adds itself."""

    module = "vitbench.features.explain.worker.layer_errors"

    loadable: Loadable
    probe: int


@dataclass(frozen=True)
class Ranking:
    layers: tuple[AddedError, ...]
    """The worst first."""


@dataclass(frozen=True)
class ExposureJob(Job):
    """Makes a reference whose outputs are followed by what goes into and out of each module."""

    module = "vitbench.features.explain.worker.module_values"

    model: StoredModel
    probes: tuple[int, ...]
    inside_torch_layers: bool
    folder: str


@dataclass(frozen=True)
class ExposureAnswer:
    facts: ModelFacts
    taps: tuple[Tap, ...]


@dataclass(frozen=True)
class ProfileJob(Job):
    """Calls eager and an artifact in turn under torch's profiler. The trace names each call by its format."""

    module = "vitbench.features.explain.worker.profile"

    loadable: Loadable
    trace: str
    threads: int

    @property
    def gpu_use(self) -> GpuUse:
        return GpuUse.TIMING
