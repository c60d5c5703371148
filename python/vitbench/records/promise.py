"""The shapes that a file says it takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """One axis of an input. It is fixed if `least` equals `most`."""

    least: int = 1
    most: int | None = None
    name: str | None = None
    """Axes with the same name have the same length."""
    step: int = 1
    follows: bool = False
    """Its length is worked out from that of another."""

    def takes(self, length: int) -> bool:
        return self.least <= length <= (self.most or length) and length % self.step == 0


Shapes = tuple[tuple[Axis, ...] | None, ...]
"""The axes of each tensor input, or None where the file does not say."""


@dataclass(frozen=True)
class Declared:
    """The input shapes that one file declares."""

    shapes: Shapes
    sources: tuple[int | None, ...] | None = None
    """For each of the file's inputs, the index of the model's. None for a constant that only the file has."""
    has_guards: bool = False
    """Whether the file may have conditions that its ranges do not show, such as a size in whole patches."""

    @property
    def is_free(self) -> bool:
        return any(axis.least != axis.most for shape in self.shapes for axis in shape or ())


@dataclass(frozen=True)
class Guards:
    """The arguments that an artifact was checked on."""

    forms: str
    sides: str
    """`forms` and `sides` are Python source for `features/ship/worker/guards.py`."""
    in_words: tuple[str, ...]
