"""Probes, the way to call a model on one, and the files in which a folder holds them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from vitbench.records.answers import Varies
from vitbench.records.case import Size
from vitbench.records.manifest import PROBES_FILE
from vitbench.records.words import Precision
from vitbench.worker import answer_files, compat
from vitbench.worker.expected import Expected
from vitbench.worker.index_checks import CheckedIndexes, RefusedOnTheCpuError
from vitbench.worker.noise import Rounding
from vitbench.worker.structure import Inputs, flatten, placed

Answer = list[torch.Tensor]


@dataclass(frozen=True)
class Probe:
    label: str
    inputs: Inputs
    """On the CPU, rounded to the reference's precision."""
    images: int
    shape: tuple[int, Size]
    timed_shape: bool = False
    varies: Varies = Varies.DRAWN
    user_images: tuple[str | None, ...] = ()
    answers: str | None = None
    """The file beside it that holds what is expected. None where the model refuses it."""


@dataclass(frozen=True)
class EagerCall:
    module: torch.nn.Module
    device: str
    dtype: torch.dtype
    tf32: bool = False

    def raw(self, inputs: Inputs, context: Callable[[], Any] = contextlib.nullcontext) -> object:
        compat.set_tf32(self.tf32)
        with torch.inference_mode():
            given = placed(inputs, self.device, self.dtype)
            with context():
                return self.module(*given)

    def __call__(self, inputs: Inputs, context: Callable[[], Any] = contextlib.nullcontext) -> Answer:
        return answer_of(self.raw(inputs, context))

    def with_checked_indexes(self, inputs: Inputs) -> Answer:
        """For inputs that the model may refuse. On a GPU, a bad index then raises and leaves the process usable."""
        if self.device != "cpu":
            try:
                self.raw(inputs, CheckedIndexes)
            except RefusedOnTheCpuError:
                raise
            except Exception:  # Some operators cannot be watched. Any other error comes again.
                pass
        return self(inputs)


def answer_of(result: object) -> Answer:
    """A copy that owns no more than its values. Complex ones count as pairs of reals."""
    tensors = (tensor.detach().to("cpu", copy=True).resolve_conj() for _, tensor in flatten(result))
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


def rounding_of(precision: Precision) -> Rounding:
    return Rounding(precision.step, precision.floor, precision.smallest, may_truncate=precision is Precision.TF32)


def difference(one: Answer, other: Answer) -> float:
    """The largest RMS difference of a floating output over its RMS value, where both are finite."""
    if [tensor.shape for tensor in one] != [tensor.shape for tensor in other]:
        return 1.0
    errors = [0.0]
    for own, its in zip(one, other, strict=True):
        if own.is_floating_point() and (apart := norm_of(own.float() - its.float())):
            errors.append(apart / (norm_of(its) or math.sqrt(its.numel())))
    return min(max(errors), 1e30)


def norm_of(values: torch.Tensor) -> float:
    """Of those that are finite. In parts, for a dense output has no room in float64."""
    return math.hypot(*(float(part.double().nan_to_num(0, 0, 0).norm()) for part in values.flatten().split(1 << 22)))


def save(file: Path, names: Sequence[str], scales: Sequence[float], probes: Sequence[Probe]) -> None:
    """`scales` are each output's RMS value across the probes: the unit of its errors."""
    stored = [{**vars(probe), "varies": str(probe.varies)} for probe in probes]
    torch.save({"names": list(names), "scales": list(scales), "probes": stored}, file)


def read(folder: str, file: str = PROBES_FILE) -> dict[str, Any]:
    content: dict[str, Any] = torch.load(Path(folder, file), weights_only=True, mmap=True)
    return content


def load(folder: str, file: str = PROBES_FILE) -> list[Probe]:
    return [from_stored(each) for each in read(folder, file)["probes"]]


def from_stored(stored: dict[str, Any]) -> Probe:
    known = {each.name: stored[each.name] for each in fields(Probe) if each.name in stored}
    return Probe(**{**known, "varies": Varies(stored.get("varies", Varies.DRAWN))})


def answers_of(folder: str, probe: Probe) -> answer_files.ProbeAnswers:
    return answer_files.read(Path(folder, str(probe.answers)))


def expected_of(folder: str, probe: Probe) -> list[Expected | None]:
    return list(answers_of(folder, probe).expected)
