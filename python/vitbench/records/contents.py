"""What a format can tell about the weights and the layers inside one of its files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer that differs between the file and the model."""

    name: str
    error: float | None
    """The error relative to the model's weight. It is None for another shape or dtype, or for unreadable values."""


@dataclass(frozen=True)
class AddedError:
    module: str
    error: float
    """The error of the module's output in the file, against the model's layer run on the file's own input."""


@dataclass(frozen=True)
class WeightsSeen:
    changed: tuple[Weight, ...] = ()
    compared: int = 0
    total: int = 0
    """The number of weights that the model has."""
    only_fault: bool | None = None
    """Whether the file is right with the model's weights, where those can be put into it."""
