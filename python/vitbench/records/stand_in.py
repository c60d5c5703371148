"""What files are held against where there is no model code: an older file, or saved pairs of inputs and outputs."""

from dataclasses import dataclass

from vitbench.records.case import Budget, Reference
from vitbench.records.job import Job
from vitbench.records.manifest import ModelFacts
from vitbench.records.user_file import Calling, UserFile
from vitbench.records.words import Precision

PAIRS_NOTES = "vitbench"
"""The key under which `ship` keeps, beside the pairs, all else that its own check went by."""


@dataclass(frozen=True)
class OldFileJob(Job):
    """Makes a reference from a file's answers."""

    reference: Reference
    folder: str
    file: UserFile
    calling: Calling
    threads: int


@dataclass(frozen=True)
class PairsJob(Job):
    """Makes a reference from saved pairs. It runs nothing, so it serves any device."""

    file: str
    folder: str
    precision: Precision | None
    """As the flags say."""


@dataclass(frozen=True)
class StandInAnswer:
    facts: ModelFacts
    precision: Precision
    batch: int
    is_shipped: bool = False
    """The pairs are just as `ship` wrote them."""
    budget: Budget | None = None
    lowered_to: Precision | None = None
    """Like the former, that of the case that was shipped."""
