"""Jobs that make a reference without model code: from an older file, or from saved pairs of inputs and outputs."""

from dataclasses import dataclass

from vitbench.records.case import Budget, Reference
from vitbench.records.job import Job
from vitbench.records.manifest import ModelFacts
from vitbench.records.user_file import Calling, FileFacts, UserFile
from vitbench.records.words import Precision


@dataclass(frozen=True)
class OldFileJob(Job):
    """Makes a reference from a file's answers."""

    module = "vitbench.features.check.worker.older_file"

    reference: Reference
    folder: str
    file: UserFile
    calling: Calling
    threads: int
    new_file: FileFacts | None = None
    """What the file under test declares, if it is to be checked on those shapes."""


@dataclass(frozen=True)
class PairsJob(Job):
    """Makes a reference from saved pairs. It runs nothing, so it serves any device."""

    module = "vitbench.features.check.worker.saved_pairs"

    file: str
    folder: str
    precision: Precision | None
    """The precision that the flags ask for, if any."""


@dataclass(frozen=True)
class StandInAnswer:
    facts: ModelFacts
    precision: Precision
    batch: int
    budget: Budget | None = None
    """The budget of the shipped case, if its images were shipped with it."""
    lowered_to: Precision | None = None
    """The precision to which `tune` lowered the shipped case."""
    keeps_inputs_precision: bool = False
    """The pairs are known to have the dtype that the file takes, whatever its weights suggest."""
