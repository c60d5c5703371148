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


@dataclass(frozen=True)
class LoadScriptJob(Job):
    """Runs a `load.py` on its pairs, with imports of vitbench and of the model's library blocked."""

    module = "vitbench.features.ship.worker.load_script"

    model: StoredModel
    folder: str


@dataclass(frozen=True)
class LoadScriptAnswer:
    needs: tuple[str, ...]
    """The modules that the script turned out to need."""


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
