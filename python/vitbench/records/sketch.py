"""Just enough of a model's true answers to tell later whether they have moved. It holds nothing of a user's images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sums:
    """Of some tensors, with random signs. They come out alike whatever the tensors are called."""

    values: int
    norm: float
    sums: tuple[float, ...]


@dataclass(frozen=True)
class OutputSketch:
    """One output on one drawn probe, summed in a few parts with random signs."""

    name: str
    shape: tuple[int, ...]
    row_axis: int
    """The axis that a sort or a top-k puts in order. Its rows are added up first, for a tie may reorder them."""
    sums: tuple[float, ...]
    noise: tuple[float, ...]
    """How far rounding moves each sum."""


@dataclass(frozen=True)
class Sketch:
    weights: Sums
    inputs: Sums
    probes: tuple[tuple[OutputSketch | None, ...], ...]
    """None for an output whose very shape hangs on a tie."""
