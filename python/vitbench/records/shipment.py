"""What `ship` writes, and the jobs that help it."""

from dataclasses import dataclass
from typing import Any

from vitbench.records.job import Job, Loadable, StoredModel
from vitbench.records.manifest import Hardware, Stamp
from vitbench.records.result import CaseResult, Result

PAIRS, EVIDENCE, LOAD_SCRIPT = "pairs.pt", "EVIDENCE.md", "load.py"
CPP_EXAMPLE, CMAKE_LISTS = "example.cpp", "CMakeLists.txt"
GIVEN_WEIGHTS = "given-weights.pt"
"""Those of a file whose loader finds none in it."""


@dataclass(frozen=True)
class PackJob(Job):
    """Saves a reference's probes as pairs. It answers with a `Promise`."""

    model: StoredModel
    file: str
    dtype: str
    """Of the floating inputs that the artifact takes."""
    notes: dict[str, Any]

    @property
    def runs_on(self) -> str:
        return "cpu"


@dataclass(frozen=True)
class Promise:
    """The arguments that an artifact was checked on."""

    forms: str
    sides: str
    """Like the former, Python source for `worker/guards.py`."""
    in_words: tuple[str, ...]


@dataclass(frozen=True)
class LoadScriptJob(Job):
    """Runs a `load.py` on its pairs, with neither vitbench nor the model's library to be had."""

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
    promise: Promise
    needs: tuple[str, ...] = ()
