"""What a case is exported to."""

from dataclasses import dataclass

EAGER = "eager"
"""The format that all others are held against. `vitbench.formats` describes each."""


@dataclass(frozen=True)
class Target:
    """A format, perhaps with its route pinned."""

    format: str
    route: str | None = None

    def __str__(self) -> str:
        return self.format if self.route is None else f"{self.format}:{self.route}"
