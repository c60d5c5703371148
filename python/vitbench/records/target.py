"""What a case is exported to."""

from dataclasses import dataclass, field

EAGER = "eager"
"""The format that all others are held against. `vitbench.formats` describes each."""


@dataclass(frozen=True)
class Exporter:
    """A user's own function that saves a model."""

    location: str
    """The function's file, relative to the working folder, or its module."""
    name: str
    in_file: bool


@dataclass(frozen=True)
class UserFunction:
    """A metric or a runtime, written FILE.py:FUNCTION."""

    file: str
    name: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"


@dataclass(frozen=True)
class Target:
    """A format, perhaps with its route pinned. An exporter's route is the exporter as it was typed."""

    format: str
    route: str | None = None
    exporter: Exporter | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.format if self.route is None else f"{self.format}:{self.route}"
