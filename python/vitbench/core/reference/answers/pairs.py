"""Reads the file of `--pairs`: `{"inputs": [tuple, …], "outputs": [tensor or nested, …]}`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.models.checkpoint import read_tensor_file
from vitbench.records.errors import UsageError
from vitbench.records.manifest import PAIRS_NOTES, PAIRS_SCHEMA
from vitbench.worker.probes import Answer, answer_of
from vitbench.worker.structure import Inputs, flatten, map_tensors, tensors_of

MOST_PAIRS = 1024
_FORM = 'Save them as torch.save({"inputs": [(images,), …], "outputs": [model(images), …]}, FILE).'


@dataclass(frozen=True)
class Pairs:
    inputs: list[Inputs]
    names: list[str]
    answers: list[Answer]
    notes: Mapping[str, Any] | None
    """The notes that `ship` saved. None if there are none, or if the pairs have changed since."""


def read(file: str) -> Pairs:
    try:
        content = read_tensor_file(file)
    except UsageError as error:
        cause = str(error).partition(". ")[0]
        raise UsageError(f"{cause}. --pairs takes tensors in plain tuples, lists and dicts. {_FORM}") from None
    lists = [content.get(key) for key in ("inputs", "outputs")] if isinstance(content, Mapping) else [None]
    if not all(isinstance(value, list | tuple) for value in lists):
        raise UsageError(f'{file} holds no lists named "inputs" and "outputs". {_FORM}')
    calls, results = content["inputs"], content["outputs"]
    if len(calls) != len(results) or not calls:
        raise UsageError(f"{file} holds {len(calls)} inputs and {len(results)} outputs. {_FORM}")
    if len(calls) > MOST_PAIRS:
        raise UsageError(f"{file} holds {len(calls):,} pairs, and the limit is {MOST_PAIRS:,}. A few dozen are plenty.")
    inputs = [_arguments(call) for call in calls]
    names = [name for name, _ in flatten(results[0])]
    for number, (arguments, result) in enumerate(zip(inputs, results, strict=True), 1):
        if not tensors_of(arguments) or not flatten(result):
            raise UsageError(f"Pair {number} of {file} has no tensor in its input, or none in its output. {_FORM}")
        if [name for name, _ in flatten(result)] != names or _dtypes(arguments) != _dtypes(inputs[0]):
            raise UsageError(f"Pair {number} of {file} has other arguments or outputs than the first. Take it out.")
    answers, notes = [answer_of(result) for result in results], content.get(PAIRS_NOTES)
    if isinstance(notes, Mapping) and notes.get("schema", 1) > PAIRS_SCHEMA:
        raise UsageError(f"{file} was shipped by a newer vitbench. Upgrade vitbench.")
    is_intact = isinstance(notes, Mapping) and notes.get("digest") == digest_of(inputs, answers)
    return Pairs(inputs, names, answers, notes if is_intact else None)


def _arguments(call: Any) -> Inputs:
    """Copies a saved input into a tuple of arguments. Views become dense, and a layout like channels_last is kept."""
    arguments: Inputs = map_tensors(
        lambda tensor: tensor.detach().clone(), tuple(call) if isinstance(call, list | tuple) else (call,)
    )
    return arguments


def _dtypes(inputs: Inputs) -> tuple[int, set[torch.dtype]]:
    return len(inputs), {tensor.dtype for tensor in tensors_of(inputs)}


def digest_of(inputs: Sequence[Inputs], answers: Sequence[Answer]) -> str:
    def of_tensor(tensor: torch.Tensor) -> tuple[object, ...]:
        values = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
        return str(tensor.dtype), tuple(tensor.shape), hashlib.sha256(values).hexdigest()

    return hashlib.sha256(repr(map_tensors(of_tensor, [list(inputs), list(answers)])).encode()).hexdigest()
