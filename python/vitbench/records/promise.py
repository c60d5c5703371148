"""The shapes that a file says it takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """One of an input. A fixed one has the same least and most."""

    least: int = 1
    most: int | None = None
    name: str | None = None
    """Axes of one name are of one length."""
    step: int = 1
    follows: bool = False
    """Its length is worked out from that of another."""

    def takes(self, length: int) -> bool:
        return self.least <= length <= (self.most or length) and length % self.step == 0


Shapes = tuple[tuple[Axis, ...] | None, ...]
"""For each input that is a tensor. None where the file does not say."""


@dataclass(frozen=True)
class Declared:
    """By one file."""

    shapes: Shapes
    sources: tuple[int | None, ...] | None = None
    """For each of the file's inputs, the index of the model's. None for a constant that only the file has."""
    has_guards: bool = False
    """It may hold conditions that its ranges do not show, such as that a size is in whole patches."""

    @property
    def is_free(self) -> bool:
        return any(axis.least != axis.most for shape in self.shapes for axis in shape or ())


@dataclass(frozen=True)
class Guards:
    """The arguments that an artifact was checked on."""

    forms: str
    sides: str
    """It and `forms` are Python source for `features/ship/worker/guards.py`."""
    in_words: tuple[str, ...]
