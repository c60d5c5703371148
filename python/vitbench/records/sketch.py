"""Just enough of a model's true answers to tell later whether they have moved. It holds nothing of a user's images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sums:
    """Sums of some tensors' values, with random signs. They do not depend on the tensors' names."""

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


OutputSketches = tuple[OutputSketch | None, ...]
"""None stands for an output whose shape depends on a tie."""


@dataclass(frozen=True)
class ProbeSketch:
    """The answer to one probe of the promise."""

    label: str
    """Empty for a drawn probe at the timed shape."""
    varies: str
    """A `Varies`."""
    shapes: tuple[tuple[int, ...], ...]
    inputs: Sums
    outputs: OutputSketches | None
    """None where eager has no sound answer to it."""


@dataclass(frozen=True)
class SharedWeights:
    """The weights that had no counterpart when the model was given another side's randomly drawn weights."""

    only_here: tuple[str, ...]
    only_there: tuple[str, ...]


@dataclass(frozen=True)
class Sketch:
    weights: Sums
    inputs: Sums
    probes: tuple[OutputSketches, ...]
    """The first drawn probes, at the timed shape, in the form that every stored result has."""
    promise: tuple[ProbeSketch, ...] | None = None
    """This and `weight_files` are None if stored by a vitbench that kept only the timed shape."""
    preprocessing: Sums | None = None
    """What the model's own preprocessing makes of a drawn picture, if it has one."""
    preprocessing_failed: bool = False
    refused: tuple[str, ...] = ()
    """The labels of the shapes and plain images to which eager has no sound answer."""
    weight_files: tuple[str, ...] | None = None
    """The checksums of the files that its weights came from."""
    shared: SharedWeights | None = None
