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
    """The inputs are on the CPU, rounded to the reference's precision."""
    images: int
    shape: tuple[int, Size]
    timed_shape: bool = False
    varies: Varies = Varies.DRAWN
    user_images: tuple[str | None, ...] = ()
    answers: str | None = None
    """The name of the file that holds the expected outputs, or None if the model refuses the probe."""


@dataclass(frozen=True)
class EagerCall:
    module: torch.nn.Module
    device: str
    dtype: torch.dtype
    tf32: bool = False

    def raw(self, inputs: Inputs, context: Callable[[], Any] = contextlib.nullcontext) -> object:
        """Calls the module on a copy of the inputs on its device, and returns the result unconverted."""
        compat.set_tf32(self.tf32)
        with torch.inference_mode():
            arguments = placed(inputs, self.device, self.dtype)
            with context():
                return self.module(*arguments)

    def __call__(self, inputs: Inputs, context: Callable[[], Any] = contextlib.nullcontext) -> Answer:
        return answer_of(self.raw(inputs, context))

    def with_checked_indexes(self, inputs: Inputs) -> Answer:
        """Calls the model on inputs that it may refuse. On a GPU, a bad index raises and leaves the process usable."""
        if self.device != "cpu":
            try:
                self.raw(inputs, CheckedIndexes)
            except RefusedOnTheCpuError:
                raise
            except Exception:  # Some operators fail under a dispatch mode. Any other error is raised again.
                pass
        return self(inputs)


def answer_of(result: object) -> Answer:
    """Flattens a result into compact CPU copies of its tensors. Complex values become pairs of reals."""
    tensors = (tensor.detach().to("cpu", copy=True).resolve_conj() for _, tensor in flatten(result))
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


def rounding_of(precision: Precision) -> Rounding:
    return Rounding(precision.step, precision.floor, precision.smallest, may_truncate=precision is Precision.TF32)


def difference(one: Answer, other: Answer) -> float:
    """Returns the largest relative RMS difference between the floating outputs, ignoring non-finite values."""
    if [tensor.shape for tensor in one] != [tensor.shape for tensor in other]:
        return 1.0
    errors = [0.0]
    for first, second in zip(one, other, strict=True):
        if first.is_floating_point() and (distance := norm_of(first.float() - second.float())):
            errors.append(distance / (norm_of(second) or math.sqrt(second.numel())))
    return min(max(errors), 1e30)


def norm_of(values: torch.Tensor) -> float:
    """Returns the L2 norm of the finite values. It works in chunks, as a large output may not fit in float64."""
    return math.hypot(*(float(part.double().nan_to_num(0, 0, 0).norm()) for part in values.flatten().split(1 << 22)))


def save(file: Path, names: Sequence[str], scales: Sequence[float], probes: Sequence[Probe]) -> None:
    """Saves the probes. `scales` holds each output's RMS value across the probes, which is the unit of its errors."""
    stored = [{**vars(probe), "varies": str(probe.varies)} for probe in probes]
    torch.save({"names": list(names), "scales": list(scales), "probes": stored}, file)


def read(folder: str, file: str = PROBES_FILE) -> dict[str, Any]:
    content: dict[str, Any] = torch.load(Path(folder, file), weights_only=True, mmap=True)
    return content


def load(folder: str, file: str = PROBES_FILE) -> list[Probe]:
    return [from_stored(stored) for stored in read(folder, file)["probes"]]


def from_stored(stored: dict[str, Any]) -> Probe:
    known = {field.name: stored[field.name] for field in fields(Probe) if field.name in stored}
    return Probe(**{**known, "varies": Varies(stored.get("varies", Varies.DRAWN))})


def answers_of(folder: str, probe: Probe) -> answer_files.ProbeAnswers:
    return answer_files.read(Path(folder, str(probe.answers)))


def expected_of(folder: str, probe: Probe) -> list[Expected | None]:
    return list(answers_of(folder, probe).expected)
