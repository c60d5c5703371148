"""The layers that a quantising route left in float, and the steps by which it chose them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MixStep:
    spared: int
    """The number of layers left in float."""
    share_in_int8: float
    """The share of the multiplications that run in int8."""
    cosine: float
    """The cosine with the float model, on the worst of the images that the layers were chosen on."""


@dataclass(frozen=True)
class Mix:
    layers: int
    spared: tuple[str, ...]
    """The layers left in float, the most harmful to quantise first."""
    bits: int
    path: tuple[MixStep, ...]
