"""Finds the names, dtypes and shapes of the tensors that a server exchanges with a file."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from vitbench import models
from vitbench.core.reference.probes import promise
from vitbench.features.ship.records import Interface, InterfaceJob, ServedTensor
from vitbench.formats import FORMATS
from vitbench.formats.description import TritonBackend
from vitbench.records.job import Loadable
from vitbench.records.words import Precision
from vitbench.worker import loading, probes
from vitbench.worker.arguments import flat_inputs
from vitbench.worker.probes import EagerCall
from vitbench.worker.structure import Inputs, flatten, placed


def run(job: InterfaceJob) -> Interface:
    loadable, model, format = job.loadable, job.loadable.model, FORMATS[job.loadable.format]
    assert isinstance(format.triton, TritonBackend)
    dtype, known = models.dtype_of(model.precision), model.facts.answers.probes
    checked = promise.wholly_compared(probes.load(model.folder), known)
    given = [flat_inputs(probe.inputs, loadable.calling) for probe in checked]
    if obstacle := _obstacle(loadable, checked[0].inputs, given):
        return Interface(obstacle=obstacle)
    call = EagerCall(loading.load(loadable), loadable.reference.device, dtype, model.precision is Precision.TF32)
    result = call.raw(checked[0].inputs)
    is_flat = torch.is_tensor(result) or (isinstance(result, tuple) and all(map(torch.is_tensor, result)))
    if format.triton.takes_only_tuples and not is_flat:
        return Interface(
            obstacle="Triton reads a tensor or a tuple of tensors from such a file, and it returns another structure"
        )

    # Every probe is called, because the shape of an output may depend on the values.
    returned = [
        [(tensor.dtype, tuple(tensor.shape)) for _, tensor in flatten(call.raw(probe.inputs))] for probe in checked
    ]
    taken = [
        [(tensor.dtype, tuple(tensor.shape)) for tensor in placed(tuple(inputs), "meta", dtype)] for inputs in given
    ]
    if format.predicts_with:
        names = importlib.import_module(f"vitbench.formats.{format.name}.serving").tensor_names(loadable.file)
    else:
        names = [
            [f"{side}__{index}" for index in range(len(calls[0]))]
            for side, calls in (("INPUT", taken), ("OUTPUT", returned))
        ]
    return Interface(
        _described(names[0], taken), _described(names[1], returned), tuple(probe.shape[0] for probe in checked)
    )


def _obstacle(loadable: Loadable, example: Inputs, given: Sequence[Sequence[Any]]) -> str | None:
    calling, has_named_inputs = loadable.calling, FORMATS[loadable.format].predicts_with is not None
    if loadable.model.facts.stateful:
        return "the model keeps state between calls, which Triton would share among all its clients"
    if calling.imports or calling.weights or calling.model_name or calling.move_from:
        return "the file was loaded with an import, with weights or with an option that Triton has no setting for"
    if not all(map(torch.is_tensor, given[0] if has_named_inputs else example)) or len({*map(len, given)}) > 1:
        return "the model takes numbers or nested arguments, and Triton passes a fixed list of tensors"
    if not has_named_inputs and not all(tensor.is_contiguous() for tensor in given[0]):
        return "the file was checked on inputs in another memory layout, and Triton passes contiguous ones"
    return None


def _described(
    names: Sequence[str], calls: Sequence[Sequence[tuple[torch.dtype, tuple[int, ...]]]]
) -> tuple[ServedTensor, ...]:
    return tuple(
        ServedTensor(name, str(seen[0][0]).removeprefix("torch."), tuple(shape for _, shape in seen))
        for name, seen in zip(names, zip(*calls, strict=True), strict=True)
    )
