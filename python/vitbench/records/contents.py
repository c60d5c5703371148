"""What a format can tell about the weights and the layers inside one of its files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer that is another in the file than in the model."""

    name: str
    error: float | None
    """Relative to the model's. None where it has another shape or dtype, or where its values cannot be read."""


@dataclass(frozen=True)
class AddedError:
    module: str
    error: float
    """Of its output in the file, against what the model's layer makes of the file's own input."""


@dataclass(frozen=True)
class WeightsSeen:
    changed: tuple[Weight, ...] = ()
    compared: int = 0
    total: int = 0
    """How many the model has."""
    only_fault: bool | None = None
    """Whether the file is right with the model's weights, where those can be put into it."""
