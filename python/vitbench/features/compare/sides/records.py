"""The worker jobs that compare a model's own outputs when both sides can be run."""

from dataclasses import dataclass

from vitbench.records.job import Job, StoredModel
from vitbench.records.sketch import Sums


@dataclass(frozen=True)
class DrawnJob(Job):
    """Asks which of a model's weights are drawn at random, and so come from no file and no formula."""

    module = "vitbench.features.compare.sides.worker.random_weights"

    model: StoredModel


@dataclass(frozen=True)
class Drawn:
    names: tuple[str, ...]


@dataclass(frozen=True)
class ResketchJob(Job):
    """Stores a copy of a model with the other side's values for their random weights, and returns its `Sketch`."""

    module = "vitbench.features.compare.sides.worker.resketch"

    model: StoredModel
    other_folder: str
    drawn_there: tuple[str, ...]
    folder: str


@dataclass(frozen=True)
class TraceJob(Job):
    """Computes checksums of each module's inputs and outputs, on one probe of the sketch."""

    module = "vitbench.features.compare.sides.worker.trace"

    model: StoredModel
    label: str


@dataclass(frozen=True)
class Crossing:
    """The checksums of one value that enters or leaves a module."""

    module: str
    is_input: bool
    author: str
    """The module whose own code last touched the value."""
    values: Sums


@dataclass(frozen=True)
class Trace:
    crossings: tuple[Crossing, ...]
