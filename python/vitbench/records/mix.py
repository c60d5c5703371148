"""Which layers a route left in float, and how it came to them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MixStep:
    spared: int
    """How many layers are in float."""
    share_in_int8: float
    """Of the multiplications."""
    cosine: float
    """With the float model, on the worst of the images that the layers were chosen on."""


@dataclass(frozen=True)
class Mix:
    layers: int
    spared: tuple[str, ...]
    """The worst first."""
    bits: int
    path: tuple[MixStep, ...]
