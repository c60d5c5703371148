"""The job that measures more of a reference's noise, for answers that did not pass under its lower bound."""

from dataclasses import dataclass

from vitbench.records.job import Job, StoredModel
from vitbench.records.launch import Check


@dataclass(frozen=True)
class NoiseJob(Job):
    """Adds noise runs until each kept answer passes, or until its probe has them all. Answers with a `NoiseAnswer`."""

    module = "vitbench.core.parity.worker.noise"

    model: StoredModel
    threads: int
    checks: tuple[Check, ...] = ()
    """Each check has a saved answer (`kept_answer`)."""
    to_complete: tuple[int, ...] = ()
    """Probes of the promise that get all their runs in any case."""


@dataclass(frozen=True)
class Remeasured:
    """The figures of a `Distance` that depend on the noise."""

    rms: float
    worst: float
    mismatches: int
    provisional: bool


@dataclass(frozen=True)
class NoiseAnswer:
    outputs: dict[str, tuple[Remeasured | None, ...]]
    """The new figures of each output, keyed by the path of the saved answer."""
