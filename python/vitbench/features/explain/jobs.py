"""The jobs that look inside a saved file, and their results."""

from dataclasses import dataclass

from vitbench.records.contents import AddedError, WeightsSeen
from vitbench.records.job import Job, Loadable, StoredModel, Tap
from vitbench.records.manifest import ModelFacts


@dataclass(frozen=True)
class HooksJob(Job):
    """Asks whether a file is wrong because it does not run the hooks on its model's root."""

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
    """Compares a file's intermediate values and weights with the model's, on a probe that it gets wrong."""

    module = "vitbench.features.explain.worker.compare_nodes"

    loadable: Loadable
    probe: int
    gaps: tuple[float | None, ...]
    """The largest absolute error of each output that a launch found wrong, or 0 if it is not known."""


@dataclass(frozen=True)
class Sought:
    """One of the model's taps (a module's input or output), and the file's value that comes nearest to it."""

    tap: Tap
    sources: tuple[int, ...]
    """The taps that it is computed from, with no other tap between."""
    error: float | None
    """The RMS error of that value, relative to the tap's RMS. It is None if the file has no value of that size."""
    deviation: tuple[float, float, int, int]
    """How far it lies from the truth, as the fields of a `Deviation`."""
    eager_error: float
    allowed: float
    """This and `eager_error` are in the unit of `error`."""
    value: int | None
    """Which of the file's values it is. Taps may share one."""
    labelled: bool
    """The file itself says that the value enters or leaves this module."""
    nodes: tuple[str, ...] = ()
    """If the file is a graph, the node that computes the value, and then the nodes between it and right values."""


@dataclass(frozen=True)
class Inside:
    repeated: bool
    """Whether the fault showed in this job too."""
    weights: WeightsSeen
    taps: tuple[Sought, ...] = ()
    last_taps: tuple[int, ...] = ()
    """The taps that the wrong outputs are computed from."""
    hidden: str | None = None
    """The reason why the file's intermediate values cannot be seen, if they cannot."""


@dataclass(frozen=True)
class RankingJob(Job):
    """Measures the error that each layer of a lossy file adds itself."""

    module = "vitbench.features.explain.worker.layer_errors"

    loadable: Loadable
    probe: int


@dataclass(frozen=True)
class Ranking:
    layers: tuple[AddedError, ...]
    """The error that each layer adds, the largest first."""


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
