"""Probes with their answers, and the file in which the C++ core reads them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import torch

from vitbench.records.case import Size
from vitbench.records.manifest import PROBES_FILE, OutputInfo, ProbeInfo
from vitbench.worker import compat
from vitbench.worker.constant_answer import best_cosine
from vitbench.worker.structure import Inputs, flatten, placed

Answer = list[torch.Tensor]


@dataclass
class Probe:
    label: str
    inputs: Inputs
    """On the CPU, rounded to the reference's precision."""
    images: int
    shape: tuple[int, Size]
    timed_shape: bool = False
    eager: Answer = field(default_factory=list)
    truth: Answer = field(default_factory=list)
    plain: bool = False
    sensitivity: float = 1.0
    user_images: tuple[str | None, ...] = ()
    """See `ProbeInfo`, for all three."""

    @property
    def eager_is_finite(self) -> bool:
        """Wherever the truth is. An infinity in both is a mask."""
        return all(
            eager.shape != truth.shape or bool((eager.isfinite() | ~truth.isfinite()).all())
            for eager, truth in zip(self.eager, self.truth, strict=True)
        )


@dataclass(frozen=True)
class Caller:
    module: torch.nn.Module
    device: str
    dtype: torch.dtype
    tf32: bool = False

    def raw(self, inputs: Inputs) -> object:
        compat.set_tf32(self.tf32)
        with torch.inference_mode():
            return self.module(*placed(inputs, self.device, self.dtype))

    def __call__(self, inputs: Inputs) -> Answer:
        return answer_of(self.raw(inputs))


def answer_of(result: object) -> Answer:
    """A copy that owns no more than its values. Complex ones count as pairs of reals."""
    tensors = (tensor.detach().to("cpu", copy=True).resolve_conj() for _, tensor in flatten(result))
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


def scales(probes: Sequence[Probe]) -> list[float]:
    """Each output's RMS value across all probes: the unit of its errors."""
    result = []
    for truths in zip(*(probe.truth for probe in probes), strict=True):
        finite = [truth[truth.isfinite()].double() for truth in truths]
        mean_square = sum(float(values.square().sum()) for values in finite) / max(1, sum(map(len, finite)))
        result.append(math.sqrt(mean_square) if 0 < mean_square < math.inf else 1.0)
    return result


def difference(one: Answer, other: Answer, units: Sequence[float]) -> float:
    """The largest RMS difference of a floating output, where both are finite."""
    if [tensor.shape for tensor in one] != [tensor.shape for tensor in other]:
        return 1.0
    errors = [
        float((a.double() - b.double()).nan_to_num(0, 0, 0).square().mean().sqrt()) / unit
        for a, b, unit in zip(one, other, units, strict=True)
        if a.is_floating_point() and a.numel()
    ]
    return min(max(errors, default=0.0), 1e30)


def describe(probes: Sequence[Probe]) -> tuple[ProbeInfo, ...]:
    return tuple(
        ProbeInfo(each.label, each.timed_shape, each.shape, each.plain, each.sensitivity, each.user_images)
        for each in probes
    )


def describe_outputs(names: Sequence[str], timed: Sequence[Probe], units: Sequence[float]) -> tuple[OutputInfo, ...]:
    described = []
    for index, (name, unit) in enumerate(zip(names, units, strict=True)):
        # Row against the same row of the next probe: rows may differ from each other and still ignore the input.
        steps = [difference([a.truth[index]], [b.truth[index]], [unit]) for a, b in pairwise(timed)]
        first = timed[0].truth[index]
        variation = math.sqrt(sum(step**2 for step in steps) / len(steps))
        floating, values = first.is_floating_point(), max(1, first.numel() // timed[0].images)
        constant = best_cosine(_of_user_images(timed, index)) if floating else None
        described.append(OutputInfo(name, floating, values, variation, constant))
    return tuple(described)


def _of_user_images(timed: Sequence[Probe], output: int) -> list[torch.Tensor]:
    """Each image's part of the truth, divided as the C++ core divides it."""
    parts: list[torch.Tensor] = []
    for probe in timed:
        if probe.user_images and (truth := probe.truth[output]).numel():
            parts += truth.reshape(probe.images if truth.dim() and len(truth) % probe.images == 0 else 1, -1).unbind()
    return parts


def save(file: Path, names: Sequence[str], units: Sequence[float], probes: Sequence[Probe]) -> None:
    torch.save({"names": list(names), "scales": list(units), "probes": [dict(vars(probe)) for probe in probes]}, file)


def load(folder: str) -> list[Probe]:
    return [Probe(**stored) for stored in torch.load(Path(folder, PROBES_FILE), weights_only=True, mmap=True)["probes"]]
