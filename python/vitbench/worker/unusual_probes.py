"""Probes beside the usual ones: plain images, which a file must get right, and hazards, which it need not."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import torch

from vitbench.records.case import size_text
from vitbench.records.finding import Finding, Kind
from vitbench.worker import probes
from vitbench.worker.models.built import first_line
from vitbench.worker.probes import Caller, Probe
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import Inputs, map_tensors, placed, tensors_of

_NOT_FINITE = "eager's own answer is not finite"


@dataclass(frozen=True)
class UnusualProbes:
    eager: Caller
    truth: Caller
    usual: Sequence[Probe]
    """Of the timed shape, with their answers."""
    units: Sequence[float]

    def plain(self, drawn: dict[str, Inputs]) -> tuple[list[Probe], list[Finding]]:
        """Those to which eager has a sound answer, and what became of the others."""
        if not drawn:
            message = (
                "No input looks like an image, so the probes are the model's inputs as they were drawn: "
                "none is brighter, darker or flat."
            )
            return [], [Finding(Kind.UNCHECKED, message, "Give --inputs a .pt file of arguments that differ in kind.")]
        kept: list[Probe] = []
        problems: dict[str, list[str]] = {}
        for label, inputs in drawn.items():
            probe = dataclasses.replace(self.like_the_usual(label, inputs), plain=True)
            if (problem := self._answer(probe)) is None:
                kept.append(probe)
            else:
                problems.setdefault(problem, []).append(label)
        return kept, [_left_out(labels, problem) for problem, labels in problems.items()]

    def like_the_usual(self, label: str, inputs: Inputs) -> Probe:
        return dataclasses.replace(
            self.usual[0], label=label, inputs=placed(inputs, "cpu", self.eager.dtype), user_images=()
        )

    def if_sound(self, probe: Probe) -> list[Probe]:
        return [probe] if self._answer(probe) is None else []

    def at_another_shape(self, probe: Probe) -> Iterator[Probe]:
        """One that eager refuses has no answers."""
        try:
            probe.eager = self.eager(probe.inputs)
        except Exception as error:
            if lacks_memory(error) or "CUDA error" in str(error):
                return
        else:
            probe.truth = self.truth(probe.inputs)
        if len(probe.eager) == len(probe.truth) and len(probe.truth) in (0, len(self.units)):
            yield probe

    def in_other_layouts(self) -> Iterator[Probe]:
        return in_other_layouts(self.usual[0], self.eager.dtype)

    def _answer(self, probe: Probe) -> str | None:
        """Fills in the probe's answers, or says why nothing can be held against them."""
        try:
            probe.eager, probe.truth = self.eager(probe.inputs), self.truth(probe.inputs)
        except Exception as error:
            if lacks_memory(error):
                raise
            return f"eager raises {first_line(error).rstrip('.')}"
        shapes = [[tensor.shape for tensor in answer] for answer in (probe.eager, probe.truth)]
        if len(probe.eager) != len(self.units) or shapes[0] != shapes[1]:
            return "eager's answer has another form"
        if not probe.eager_is_finite or _new_nonfinite(probe, self.usual[0]):
            return _NOT_FINITE
        ratios = (own / usual for own, usual in zip(self._rounding(probe), self._usual_rounding, strict=True))
        probe.sensitivity = max([1.0, *ratios])
        return None

    @cached_property
    def _usual_rounding(self) -> list[float]:
        errors = [self._rounding(self.usual[0]), *(self._apart(probe.eager, probe.truth) for probe in self.usual)]
        return [max(*own, 1e-30) for own in zip(*errors, strict=True)]

    def _rounding(self, probe: Probe) -> list[float]:
        """How far rounding moves each output.

        Eager may be exact by luck where other kernels are not, as when it takes a flat image's mean from the image.
        So its input is also moved by one rounding error.
        """
        moved = probe.eager
        with contextlib.suppress(Exception):
            moved = self.eager(nudged(probe.inputs, self.eager.dtype))
        return list(map(max, self._apart(probe.eager, probe.truth), self._apart(moved, probe.eager)))

    def _apart(self, one: probes.Answer, other: probes.Answer) -> list[float]:
        if len(one) != len(other):
            return [1.0] * len(self.units)
        return [probes.difference([a], [b], [unit]) for a, b, unit in zip(one, other, self.units, strict=True)]


def in_other_layouts(first: Probe, dtype: torch.dtype) -> Iterator[Probe]:
    """Hazards that have the answers of a usual probe."""
    if any(tensor.dim() == 4 for tensor in tensors_of(first.inputs)):
        inputs = map_tensors(lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t, first.inputs)
        yield dataclasses.replace(first, label="channels_last", inputs=inputs)
    if any(tensor.is_floating_point() for tensor in tensors_of(first.inputs)):
        wider = torch.float64 if dtype == torch.float32 else torch.float32
        label = f"{str(wider).removeprefix('torch.')} input"
        yield dataclasses.replace(first, label=label, inputs=placed(first.inputs, "cpu", wider))


def nudged(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    """Each floating value is moved up or down by one rounding error, or left alone. It is the same in every call."""
    generator, epsilon = torch.Generator().manual_seed(0), torch.finfo(dtype).eps

    def nudge(tensor: torch.Tensor) -> torch.Tensor:
        signs = torch.randint(-1, 2, tensor.shape, generator=generator, dtype=torch.int8)
        return tensor + (tensor * signs * epsilon).nan_to_num(0, 0, 0) if tensor.is_floating_point() else tensor

    moved: Inputs = map_tensors(nudge, inputs)
    return moved


def without_nonfinite(usual: list[Probe]) -> tuple[list[Probe], list[Finding]]:
    """Leaves out the odd probe on which eager is not finite. Where there are many, the model itself fails."""
    best = min(usual, key=lambda probe: sum(not tensor.isfinite().all() for tensor in probe.eager))
    odd = [not probe.eager_is_finite or _new_nonfinite(probe, best) for probe in usual]
    if not 0 < sum(odd) <= len(usual) / 3:
        return usual, []
    labels = [probe.label for probe in compress(usual, odd)]
    named = [f"a drawn probe at {label}" if label == size_text(best.shape[1]) else label for label in labels]
    return [probe for probe, is_odd in zip(usual, odd, strict=True) if not is_odd], [_left_out(named, _NOT_FINITE)]


def _new_nonfinite(probe: Probe, usual: Probe) -> bool:
    """A model may mask some values of every answer."""
    pairs = zip(probe.eager, usual.eager, strict=True)
    return any(not own.isfinite().all() and other.isfinite().all() for own, other in pairs)


def _left_out(labels: Sequence[str], problem: str) -> Finding:
    return Finding(
        Kind.UNCHECKED,
        f"Nothing was checked on {', '.join(dict.fromkeys(labels))}, because {problem} there.",
        "If such inputs can reach the model, mend it, or use a wider precision.",
    )
