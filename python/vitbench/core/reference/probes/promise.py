"""Works out which arguments a file's probes cover, in words and as guards for `load.py`."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.records.answers import ProbeInfo, Varies
from vitbench.records.case import size_text
from vitbench.records.promise import Guards
from vitbench.records.user_file import Input, Signature
from vitbench.worker import arguments
from vitbench.worker.probes import Probe
from vitbench.worker.structure import Inputs, tensors_of


def signature_of(module: torch.nn.Module | None, inputs: Inputs) -> Signature:
    """Describes the model's parameters and input values, so that a user's file can be paired with them."""
    values = (Input(path, torch.is_tensor(value)) for path, value in arguments.of_call(inputs))
    return Signature(tuple(_parameter_names(module)), tuple(values))


def _parameter_names(module: torch.nn.Module | None) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        parameters = inspect.signature(module.forward).parameters.values()  # type: ignore[union-attr]
        names = [
            param.name for param in itertools.takewhile(lambda param: param.kind < param.VAR_POSITIONAL, parameters)
        ]
    return names


def tensor_names(module: torch.nn.Module | None, inputs: Inputs) -> list[str]:
    """Names the tensors of a call, by the parameters of `forward` as far as it names them."""
    names = _parameter_names(module)
    return [
        (names[int(first)] if int(first) < len(names) else f"argument {int(first) + 1}")
        + "".join(f"[{key!r}]" for key in rest)
        for (first, *rest), value in arguments.of_call(inputs)
        if torch.is_tensor(value)
    ]


def wholly_compared(checked: Sequence[Probe], known: Sequence[ProbeInfo]) -> list[Probe]:
    """Keeps the probes of the timed shape, and the others on which no tie left an output uncompared."""
    return [probe for probe, info in zip(checked, known, strict=True) if info.timed_shape or info.is_wholly_compared]


def covered(checked: Sequence[Probe], names: Sequence[str], size_step: int) -> tuple[str, ...]:
    """Returns a short phrase for each batch, size and argument value that the probes cover."""
    reader = _derive_forms(checked, "float32", size_step, names)[0]
    (batch, size), sides = checked[0].shape, reader.sides
    phrases = [] if "batch" in sides else [f"batch {batch}"]
    phrases += [] if {"height", "width"} & sides.keys() else [size_text(size)]
    phrases += [f"{name} {_describe_lengths(sizes)}" for name, sizes in sides.items()]
    varied = dict.fromkeys(probe.label for probe in checked if probe.varies is Varies.ARGUMENT)
    return (*phrases, *varied)


def guards_of(checked: Sequence[Probe], dtype: str, size_step: int, names: Sequence[str] = ()) -> Guards:
    reader, forms = _derive_forms(checked, dtype, size_step, names)
    free = [f"{name} is {_describe_lengths(sizes)}" for name, sizes in reader.sides.items()]
    return Guards(repr(forms), repr(reader.sides), (*reader.in_words, *free))


def _derive_forms(
    checked: Sequence[Probe], dtype: str, size_step: int, names: Sequence[str]
) -> tuple["_FormReader", list[Any]]:
    """Derives one form (a pattern of accepted arguments) per nesting of the probes, which hold each range's ends."""
    by_nesting: dict[object, list[Probe]] = {}
    for probe in checked:
        by_nesting.setdefault(_nesting(probe.inputs), []).append(probe)
    named = dict(zip(map(id, tensors_of(checked[0].inputs)), names, strict=False))
    reader = _FormReader(dtype, size_step, named)
    return reader, [reader.form([probe.inputs for probe in group], group, "arguments") for group in by_nesting.values()]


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
    def __init__(self, dtype: str, size_step: int, tensor_names: dict[int, str]) -> None:
        """`tensor_names` is keyed by the id of each tensor of the first probe."""
        self.dtype, self.size_step, self._tensor_names = dtype, size_step, tensor_names
        self.sides: dict[str, Sequence[int]] = {}
        self.in_words: list[str] = []
        self._names: dict[tuple[int, ...], str] = {}

    def form(self, values: Sequence[Any], probes: Sequence[Probe], place: str) -> Any:
        """Returns the pattern that matches `values`, which are what each probe holds at `place`. `...` matches all."""
        first = values[0]
        if isinstance(first, dict):
            return {key: self.form([value[key] for value in values], probes, f"{place}[{key!r}]") for key in first}
        if isinstance(first, list | tuple):
            return type(first)(
                self.form(items, probes, f"{place}[{i}]") for i, items in enumerate(zip(*values, strict=True))
            )
        if isinstance(first, torch.Tensor):
            return self._tensor(values, probes, place)
        if any(value != first for value in values):
            return ...
        self.in_words.append(f"{place} is {first!r}")
        return _Source(f"float('{first}')") if first in (float("inf"), float("-inf")) else first

    def _tensor(self, tensors: Sequence[torch.Tensor], probes: Sequence[Probe], place: str) -> _Source:
        """Returns the source of a `Takes(...)` guard for these tensors' dtypes, shape and layout."""
        largest = max(tensors, key=torch.Tensor.numel)
        dtype = str(largest.dtype).removeprefix("torch.")
        dtypes = list(dict.fromkeys([self.dtype, dtype] if largest.is_floating_point() else [dtype]))
        name, lengths = (
            self._tensor_names.get(id(tensors[0]), place),
            zip(*(tensor.shape for tensor in tensors), strict=True),
        )
        shape = [self._side(sizes, probes, f"axis {axis} of {name}") for axis, sizes in enumerate(lengths)]
        dimensions = range(largest.dim())
        layout = list(dimensions) if largest.is_contiguous() else sorted(dimensions, key=lambda i: -largest.stride(i))
        self.in_words.append(
            f"{place} is a tensor of {' or '.join(dtypes)}, in the shape [{', '.join(map(str, shape))}]"
        )
        return _Source(f"Takes({dtypes}, shape={shape}, layout={layout})")

    def _side(self, sizes: tuple[int, ...], probes: Sequence[Probe], default_name: str) -> int | str:
        """Returns an axis's fixed length, or a name whose range goes into `sides`. Axes that vary alike share one."""
        if len(set(sizes)) == 1:
            return sizes[0]
        if sizes not in self._names:
            drawn_at = zip(*((probe.shape[0], *probe.shape[1]) for probe in probes), strict=True)
            known = (name for name, drawn in zip(("batch", "height", "width"), drawn_at, strict=True) if drawn == sizes)
            kind = next(known, default_name)
            step = {"batch": 1, "height": self.size_step, "width": self.size_step}.get(kind) or math.gcd(*sizes)
            step = 1 if sum(size % step != 0 for size in set(sizes)) > (sizes[0] % step != 0) else step
            whole = range(-(-min(sizes) // step) * step, max(sizes) + 1, step)
            name = next(
                label for n in itertools.count(1) if (label := f"{kind} {n}" if n > 1 else kind) not in self.sides
            )
            self.sides[name] = whole if set(sizes) <= set(whole) else sorted({*sizes, *whole})
            self._names[sizes] = name
        return self._names[sizes]


def _describe_lengths(sizes: Sequence[int]) -> str:
    if not isinstance(sizes, range):
        return f"one of {', '.join(map(str, sizes))}"
    return f"from {sizes[0]} to {sizes[-1]}" + (f", in steps of {sizes.step}" if sizes.step > 1 else "")
