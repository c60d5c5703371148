"""The jobs that compare a model's own answers on two sides that are both at hand."""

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
    """Stores a model again with another side's values for the weights that both draw. It answers with a `Sketch`."""

    module = "vitbench.features.compare.sides.worker.resketch"

    model: StoredModel
    other_folder: str
    drawn_there: tuple[str, ...]
    folder: str


@dataclass(frozen=True)
class TraceJob(Job):
    """Sums up what enters and leaves each module, on one probe of the sketch."""

    module = "vitbench.features.compare.sides.worker.trace"

    model: StoredModel
    label: str


@dataclass(frozen=True)
class Crossing:
    module: str
    is_input: bool
    author: str
    """The module whose own code last touched the value."""
    values: Sums


@dataclass(frozen=True)
class Trace:
    crossings: tuple[Crossing, ...]
