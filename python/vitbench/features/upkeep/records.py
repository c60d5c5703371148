"""One line of `vitbench doctor`."""

from dataclasses import dataclass

from vitbench.records.words import Word


class Health(Word):
    FINE = "fine"
    OPTIONAL = "optional"
    """It is missing, but the main job runs without it."""
    MISSING = "missing"


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    health: Health
    message: str
