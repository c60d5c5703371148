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
    """The artifact's own, which must not hold the user's inputs either."""
    with_inputs: bool
    is_lossy: bool
    notes: dict[str, Any]


@dataclass(frozen=True)
class Packed:
    guards: Guards
    labels: tuple[str, ...]
    """Of the pairs."""
    holds_users_inputs: bool
    is_sampled: bool
    """An output is so large that the pairs hold only some of its values."""
    preprocessing: dict[str, Any] | None = None
    labels_of_classes: tuple[str, ...] | None = None
    why_no_preprocessing: str = ""


@dataclass(frozen=True)
class LoadScriptJob(Job):
    """Runs a `load.py` on its pairs, with neither vitbench nor the model's library to be had."""

    module = "vitbench.features.ship.worker.load_script"

    model: StoredModel
    folder: str


@dataclass(frozen=True)
class LoadScriptAnswer:
    needs: tuple[str, ...]
    """The modules that it had to be given after all."""


@dataclass(frozen=True)
class Shipment:
    result: Result
    cases: tuple[CaseResult, ...]
    """Several where one file serves a range."""
    loadable: Loadable
    file: str
    """The artifact's path in the folder."""
    stamps: dict[str, Stamp]
    """Of that file, and of those that belong to it."""
    exported_with: str
    """The version of torch."""
    hardware: Hardware | None
    """Where it is compiled code."""
    packed: Packed
    pairs_sha256: str
    measuring_source: str
    """That of cpp/core/parity.h and parity.cpp, for the C++ example."""
    needs: tuple[str, ...] = ()
