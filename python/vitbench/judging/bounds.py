"""How far one output may lie from the truth. docs/parity.md gives the reasons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.judging.bands import BandBounds
from vitbench.records.launch import Distance, Output
from vitbench.records.manifest import OutputInfo
from vitbench.records.words import Precision

FACTOR, FEW_VALUES_FACTOR, FEW_VALUES = 3, 6, 5
PEAK_FACTOR, PEAK_FLOORS = 6, 10
NEAR_TIES = 2


@dataclass(frozen=True)
class Bound:
    output: OutputInfo
    eager_error: float
    allowed: float
    peak_allowed: float
    unequal_allowed: int
    mostly_ties: bool
    eager_is_finite: bool
    bands: BandBounds | None
    """None where copies of eager differ by more than rounding."""

    @property
    def title(self) -> str:
        return f"output {self.output.name!r}" if self.output.name else "the output"

    def is_blind(self, swapped: Mapping[int, Output]) -> bool:
        """Whether the answer to one probe would nearly pass for the answer to another."""
        told_apart = [
            self.bands.beyond(output.distance.bands, probe, leeway=2) is not None
            for probe, output in swapped.items()
            if self.bands is not None and output.distance is not None
        ]
        return self.output.variation < 2 * self.allowed and not (told_apart and all(told_apart))


def bound_of(
    info: OutputInfo, by_probe: Mapping[int, Output], setting: Sequence[int], precision: Precision, slack: float
) -> Bound:
    """From eager's answers. `setting` are the probes that set the bound."""
    eager = [by_probe[probe] for probe in setting]
    bands = {probe: output.distance.bands for probe, output in by_probe.items() if output.distance}
    distances = [output.distance for output in eager if output.distance is not None]
    error = max((distance.error for distance in distances), default=0.0)
    peak = max((distance.peak_error for distance in distances), default=0.0)
    mismatches = sum(distance.mismatches for distance in distances)
    values = sum(math.prod(output.shape) for output in eager)
    near_ties = FACTOR * mismatches + (0 if precision is Precision.FLOAT32 else min(NEAR_TIES, values // 8))
    factor = FEW_VALUES_FACTOR if info.values_per_image < FEW_VALUES else FACTOR
    return Bound(
        output=info,
        eager_error=error,
        allowed=max(factor * max(error, slack), precision.floor),
        peak_allowed=math.inf if slack else max(PEAK_FACTOR * peak, PEAK_FLOORS * precision.floor),
        unequal_allowed=values if slack else min(near_ties, (values - mismatches) // 2),
        mostly_ties=not info.floating and near_ties > (values - mismatches) // 2,
        eager_is_finite=len(distances) == len(eager) and not (info.floating and mismatches),
        bands=None if slack else BandBounds.of(bands, setting, precision, error),
    )


def fixed(bound: Bound, allowed: float) -> Bound:
    """Where no eager shows how rounding moves the answers."""
    return replace(bound, allowed=allowed, peak_allowed=PEAK_FLOORS * allowed, bands=None)


def beyond(
    bound: Bound,
    distance: Distance,
    leeway: float = 1,
    probe: int | None = None,
    band_leeway: float = 1,
    may_stray: bool = False,
) -> str | None:
    """How a floating output exceeds its bound."""
    if not bound.output.floating:
        return None
    if distance.mismatches:
        return (
            f"{bound.title} is NaN or infinite in other places than the exact answer, at {distance.mismatches} values"
        )
    where = f" in {bound.title}" if bound.output.name else ""
    if distance.error > leeway * bound.allowed:
        return f"error {distance.error:.2g}{where}, allowed {bound.allowed:.2g}"
    if distance.peak_error > leeway * bound.peak_allowed:
        return f"single values{where} are off by {distance.peak_error:.2g}, allowed {bound.peak_allowed:.2g}"
    if (
        bound.bands is not None
        and (found := bound.bands.beyond(distance.bands, probe, leeway * band_leeway, may_stray)) is not None
    ):
        band, error, allowed = found
        values = f"values of about {band.size:.2g}" if band.size else "values that should be zero"
        return f"{values}{where} are off by {error:.2g}, allowed {allowed:.2g}"
    return None
