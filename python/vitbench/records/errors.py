"""The ways in which a command, or one of its jobs, can fail."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from vitbench.records.words import Word


class UsageError(Exception):
    """A fault of usage or of the environment. Its message names the cause and the remedy."""


class UnavailableError(Exception):
    """This torch lacks what a route needs."""


class ExporterError(Exception):
    """Wraps an error that a user's exporter raised. Its message is the exporter's line, as `file:line: code`."""


class Cause(Word):
    RAISED = "raised"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    UNAVAILABLE = "unavailable"
    USAGE = "usage"
    MACHINE = "machine"
    MEMORY = "memory"

    @property
    def blameless(self) -> bool:
        """Whether the failure says nothing about the model or the artifact."""
        return self in (Cause.USAGE, Cause.MACHINE, Cause.MEMORY)


@dataclass(frozen=True)
class Failure:
    cause: Cause
    reason: str
    where: str | None = None
    """The model's own line, as `file:line: code`."""
    remedy: str | None = None
    detail: str = ""
    """The end of the traceback, or of the job's output."""

    def __str__(self) -> str:
        return self.reason if self.where is None else f"{self.reason}\nat {self.where}"


def suggestion(typed: str, names: Iterable[str]) -> str:
    """Returns a "Did you mean" sentence with the names nearest to a mistyped one, or an empty string."""
    nearest = difflib.get_close_matches(typed.lower(), list(names), n=3, cutoff=0.55)
    return f" Did you mean {', '.join(nearest)}?" if nearest else ""
