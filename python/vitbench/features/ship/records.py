"""What `ship` writes, and the jobs that help it."""

from dataclasses import dataclass
from typing import Any

from vitbench.records.job import Job, Loadable, StoredModel
from vitbench.records.manifest import Hardware, Stamp
from vitbench.records.promise import Guards
from vitbench.records.result import CaseResult, Result

PAIRS, EVIDENCE, LOAD_SCRIPT = "pairs.pt", "EVIDENCE.md", "load.py"
CPP_EXAMPLE, CMAKE_LISTS = "example.cpp", "CMakeLists.txt"
PREPROCESSING, LABELS = "preprocessing.json", "labels.json"
PREDICT_SCRIPT, REQUIREMENTS = "predict.py", "requirements.txt"


@dataclass(frozen=True)
class PackJob(Job):
    """Saves a reference's probes as pairs. It answers with `Packed`."""

    module = "vitbench.features.ship.worker.pack"

    loadable: Loadable
    file: str
    files: tuple[str, ...]
    """The artifact's files, which must not hold the user's inputs either."""
    with_inputs: bool
    is_lossy: bool
    notes: dict[str, Any]
    given_labels: tuple[str, ...] | None
    validation_labels: tuple[str, ...] | None


@dataclass(frozen=True)
class ImageArgument:
    """The one argument of a model that `predict.py` can feed."""

    batch: int
    """The smallest batch that was checked."""
    dtype: str
    channels_last: bool
    has_a_batch_axis: bool


@dataclass(frozen=True)
class ServedTensor:
    """One of the file's inputs or outputs."""

    name: str
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    """Its shape on each probe that was checked."""


@dataclass(frozen=True)
class Interface:
    """The tensors that a server exchanges with the file."""

    inputs: tuple[ServedTensor, ...] = ()
    outputs: tuple[ServedTensor, ...] = ()
    batches: tuple[int, ...] = ()
    """The batch of each probe."""
    obstacle: str | None = None
    """Why a server that passes plain tensors cannot call it as it was checked."""


@dataclass(frozen=True)
class InterfaceJob(Job):
    """Answers with the file's `Interface`."""

    module = "vitbench.features.ship.worker.interface"

    loadable: Loadable


@dataclass(frozen=True)
class PredictJob(Job):
    """Checks a `predict.py` from image files to answers. It raises if they are wrong."""

    module = "vitbench.features.ship.worker.predict_script"

    loadable: Loadable
    folder: str
    is_lossy: bool
    threads: int


@dataclass(frozen=True)
class Packed:
    guards: Guards
    labels: tuple[str, ...]
    """The label of each pair."""
    holds_users_inputs: bool
    is_sampled: bool
    """An output is so large that the pairs hold only some of its values."""
    preprocessing: dict[str, Any] | None = None
    labels_of_classes: tuple[str, ...] | None = None
    why_no_preprocessing: str = ""
    image_argument: ImageArgument | None = None
    """None where the model takes more than one batch of images."""
    class_output: int | None = None
    """The output whose largest value is the label, if the model is known to be a classifier."""


@dataclass(frozen=True)
class LoadScriptJob(Job):
    """Runs a `load.py` on its pairs, with imports of vitbench and of the model's library blocked."""

    module = "vitbench.features.ship.worker.load_script"

    model: StoredModel
    folder: str
    packages: tuple[str, ...]
    """The packages that the folder is known to need, as they are imported."""


@dataclass(frozen=True)
class LoadScriptAnswer:
    needs: tuple[str, ...]
    """The modules that the script turned out to need."""
    requirements: tuple[str, ...]
    """The lines of `requirements.txt`."""


@dataclass(frozen=True)
class Shipment:
    result: Result
    cases: tuple[CaseResult, ...]
    """There are several cases where one file serves a range of shapes."""
    loadable: Loadable
    file: str
    """The artifact's path in the folder."""
    stamps: dict[str, Stamp]
    """The size and checksum of that file, and of the files that belong to it."""
    exported_with: str
    """The version of torch."""
    hardware: Hardware | None
    """The hardware that the file needs, if it is tied to any."""
    packed: Packed
    pairs_sha256: str
    parity_source: str
    """The source of cpp/core/parity.h and parity.cpp, for the C++ example."""
    needs: tuple[str, ...] = ()

    @property
    def why_no_predict_script(self) -> str | None:
        if self.packed.preprocessing is None:
            return self.packed.why_no_preprocessing
        if self.packed.image_argument is None or self.loadable.model.facts.stateful:
            return "The model takes more than images, or keeps state between calls. Call it through load.py."
        if taken := {PREPROCESSING, LABELS} & self.stamps.keys():
            return f"The exporter saved a {min(taken)} of its own, which was not checked. Have it rename that."
        return None
