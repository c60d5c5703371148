"""Saves a reference's probes as the pairs that go with a shipped file, and works out what they promise."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vitbench.records.manifest import PROBES_FILE
from vitbench.records.shipment import PackJob, Promise
from vitbench.records.stand_in import PAIRS_NOTES
from vitbench.worker import pairs, probes
from vitbench.worker.probes import Probe
from vitbench.worker.structure import placed


def run(job: PackJob) -> Promise:
    checked, names = probes.load(job.model.folder), [output.name for output in job.model.facts.outputs]
    inputs = [placed(probe.inputs, "cpu", getattr(torch, job.dtype)) for probe in checked]
    answers = [[each.clone() for each in probe.eager] for probe in checked]
    notes = {
        **job.notes,
        "digest": pairs.digest_of(inputs, answers),
        "scales": torch.load(Path(job.model.folder, PROBES_FILE), weights_only=True, mmap=True)["scales"],
        "probes": [
            {key: value for key, value in vars(each).items() if key not in ("inputs", "eager")} for each in checked
        ],
    }
    outputs = [dict(zip(names, answer, strict=True)) if len(names) > 1 else answer[0] for answer in answers]
    torch.save({"inputs": inputs, "outputs": outputs, PAIRS_NOTES: notes}, job.file)
    return promise_of(checked, job.dtype, job.model.facts.size_step)


def promise_of(checked: Sequence[Probe], dtype: str, size_step: int) -> Promise:
    """The probes hold both ends of every range. There is a form for each way in which their arguments are nested."""
    by_nesting: dict[object, list[Probe]] = {}
    for probe in checked:
        by_nesting.setdefault(_nesting(probe.inputs), []).append(probe)
    reader = _FormReader(dtype, size_step)
    forms = [reader.form([probe.inputs for probe in own], own, "arguments") for own in by_nesting.values()]
    free = [f"{name} is {_spelt(sizes)}" for name, sizes in reader.sides.items()]
    return Promise(repr(forms), repr(reader.sides), (*reader.in_words, *free))


def _nesting(value: Any) -> object:
    if isinstance(value, dict):
        return tuple((key, _nesting(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_nesting, value))
    return (value.dim(), value.dtype) if isinstance(value, torch.Tensor) else None


@dataclass(frozen=True)
class _Source:
    text: str

    def __repr__(self) -> str:
        return self.text


class _FormReader:
    def __init__(self, dtype: str, size_step: int) -> None:
        self.dtype, self.size_step = dtype, size_step
        self.sides: dict[str, Sequence[int]] = {}
        self.in_words: list[str] = []
        self._names: dict[tuple[int, ...], str] = {}

    def form(self, values: Sequence[Any], of: Sequence[Probe], place: str) -> Any:
        """`values` are what each of the probes has at that place."""
        first = values[0]
        if isinstance(first, dict):
            return {key: self.form([each[key] for each in values], of, f"{place}[{key!r}]") for key in first}
        if isinstance(first, list | tuple):
            return type(first)(self.form(own, of, f"{place}[{i}]") for i, own in enumerate(zip(*values, strict=True)))
        if isinstance(first, torch.Tensor):
            return self._tensor(values, of, place)
        if any(each != first for each in values):
            return ...
        self.in_words.append(f"{place} is {first!r}")
        return _Source(f"float('{first}')") if first in (float("inf"), float("-inf")) else first

    def _tensor(self, tensors: Sequence[torch.Tensor], of: Sequence[Probe], place: str) -> _Source:
        largest = max(tensors, key=torch.Tensor.numel)
        own = str(largest.dtype).removeprefix("torch.")
        dtypes = list(dict.fromkeys([self.dtype, own] if largest.is_floating_point() else [own]))
        shape = [self._side(sizes, of) for sizes in zip(*(each.shape for each in tensors), strict=True)]
        dimensions = range(largest.dim())
        layout = list(dimensions) if largest.is_contiguous() else sorted(dimensions, key=lambda i: -largest.stride(i))
        self.in_words.append(
            f"{place} is a tensor of {' or '.join(dtypes)}, in the shape [{', '.join(map(str, shape))}]"
        )
        return _Source(f"Takes({dtypes}, shape={shape}, layout={layout})")

    def _side(self, sizes: tuple[int, ...], of: Sequence[Probe]) -> int | str:
        """Sides that vary alike have one name."""
        if len(set(sizes)) == 1:
            return sizes[0]
        if sizes not in self._names:
            drawn_at = zip(*((probe.shape[0], *probe.shape[1]) for probe in of), strict=True)
            known = (name for name, own in zip(("batch", "height", "width"), drawn_at, strict=True) if own == sizes)
            kind = next(known, "side")
            step = self.size_step if kind in ("height", "width") else 1
            whole = range(-(-min(sizes) // step) * step, max(sizes) + 1, step)
            name = next(
                each for n in itertools.count(1) if (each := f"{kind} {n}" if n > 1 else kind) not in self.sides
            )
            self.sides[name] = whole if set(sizes) <= set(whole) else sorted({*sizes, *whole})
            self._names[sizes] = name
        return self._names[sizes]


def _spelt(sizes: Sequence[int]) -> str:
    if not isinstance(sizes, range):
        return f"one of {', '.join(map(str, sizes))}"
    return f"from {sizes[0]} to {sizes[-1]}" + (f", in steps of {sizes.step}" if sizes.step > 1 else "")
