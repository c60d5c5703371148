"""Compares a wrong file's answer with the model's other outputs, its submodules, and the model in training mode."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch

from vitbench import models
from vitbench.models.built import seed_everything
from vitbench.records.job import MismatchSearchJob, StoredModel
from vitbench.records.user_file import Candidate, MismatchSearch, Part
from vitbench.records.words import Precision, Weights
from vitbench.worker import loading, probes
from vitbench.worker.probes import Answer, EagerCall
from vitbench.worker.structure import flatten, tensors_of

_BATCH_NORMS = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d, torch.nn.SyncBatchNorm)


def run(job: MismatchSearchJob) -> MismatchSearch:
    reference, call = job.loadable.model.reference, _SeededCall(job.loadable.model)
    checked = models.load(job.loadable.model)
    whole = _with_outputs(job.loadable.model, ()) if reference.model.outputs else checked
    namesakes = _submodules_with_weights(whole, job.weight_names)
    try:
        result, file_draws = call(loading.load_with_kept_outputs(job.loadable))
    except Exception:
        return MismatchSearch(namesakes=namesakes)
    answer = probes.answer_of(result)
    result, eager_draws = call(checked)
    search = MismatchSearch(
        checked=_candidates(answer, result),
        namesakes=namesakes,
        has_batch_norm=any(isinstance(module, _BATCH_NORMS) for module in checked.modules()),
        draws_random_numbers=file_draws and not eager_draws,
    )
    returned, parts = _returned_and_parts(whole, call, answer)
    in_training: tuple[Candidate, ...] = ()
    with contextlib.suppress(Exception):  # Training may want labels, or a larger batch.
        in_training = _candidates(answer, call(checked.train())[0])
    others = _optional_outputs(job.loadable.model, call, answer)
    return dataclasses.replace(search, returned=returned, others=others, parts=parts, in_training=in_training)


class _SeededCall:
    """Calls a function on the first probe with a fixed seed. Returns its result and whether it drew random numbers."""

    def __init__(self, model: StoredModel) -> None:
        self.reference, self.inputs = model.reference, probes.load(model.folder)[0].inputs

    def __call__(self, function: Any) -> tuple[object, bool]:
        device, precision = self.reference.device, self.reference.precision
        seed_everything(0)
        before = self._generators()
        result = EagerCall(function, device, models.dtype_of(precision), precision is Precision.TF32).raw(self.inputs)
        return result, not all(map(torch.equal, before, self._generators()))

    def _generators(self) -> list[torch.Tensor]:
        device = self.reference.device
        return [torch.get_rng_state(), *([] if device == "cpu" else [torch.cuda.get_rng_state(device)])]


def _with_outputs(model: StoredModel, outputs: tuple[str, ...]) -> torch.nn.Module:
    """Rebuilds the model with these outputs, which may need weights that the reference never stored."""
    reference = dataclasses.replace(model.reference, model=dataclasses.replace(model.reference.model, outputs=outputs))
    built = models.construct(reference)
    module = models.place(built.module, reference)
    if built.weights is Weights.SEEDED:
        models.restore_weights(module, model.folder)
    return module


def _optional_outputs(model: StoredModel, call: _SeededCall, answer: Answer) -> tuple[Candidate, ...]:
    """Compares the file's answer with each output that the model returns only when `--output` names it."""
    candidates: list[Candidate] = []
    for name in model.facts.other_outputs:
        with contextlib.suppress(Exception):  # The checkpoint may lack the weights for this output.
            values = flatten(call(_with_outputs(model, (name,)))[0])
            candidates += _candidates(
                answer, {name: values[0][1] if len(values) == 1 else [value for _, value in values]}
            )
    return tuple(candidates)


def _returned_and_parts(
    model: torch.nn.Module, call: _SeededCall, answer: Answer
) -> tuple[tuple[Candidate, ...], tuple[Part, ...]]:
    """Compares the file's answer with the model's outputs, and with each submodule's through forward hooks."""
    model_inputs = tensors_of(call.inputs)
    parts: dict[str, Part] = {}

    def record_part(path: str, _: Any, args: Any, kwargs: Any, result: Any) -> None:
        outputs = _candidates(answer, result)
        if any(error is not None for output in outputs for error in output.errors):
            part_inputs = [tensor for _, tensor in flatten((args, kwargs))]
            takes_inputs = all(
                any(_relative_error(original, tensor) == 0 for tensor in part_inputs) for original in model_inputs
            )
            parts.setdefault(path, Part(path, takes_inputs, outputs))

    modules = dict(model.named_modules())
    with contextlib.ExitStack() as hooks:
        for path, module in modules.items():
            if path and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(
                    module.register_forward_hook(functools.partial(record_part, path), with_kwargs=True)
                )
        returned = _candidates(answer, call(model)[0])
    return returned, tuple(parts[path] for path in modules if path in parts)


def _submodules_with_weights(model: torch.nn.Module, names: Sequence[str]) -> tuple[str, ...]:
    """Returns the submodules that have all these tensor names, or none if the whole model has them.

    A package lists buffers too, and an export may leave out weights that it does not use.
    """
    wanted = set(names)
    holders = [path for path, module in model.named_modules() if wanted <= _tensor_names(module)] if wanted else []
    return () if "" in holders else tuple(holders)


def _tensor_names(module: torch.nn.Module) -> set[str]:
    return {name for name, _ in [*module.named_parameters(), *module.named_buffers()]}


def _candidates(answer: Answer, result: object) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(name, tuple(_relative_error(output, value) for output in answer)) for name, value in flatten(result)
    )


def _relative_error(actual: torch.Tensor, other: torch.Tensor) -> float | None:
    other = torch.view_as_real(other.resolve_conj()) if other.is_complex() else other
    if actual.shape != other.shape:
        return None
    actual, other = (tensor.cpu().double().nan_to_num(0, 0, 0) for tensor in (actual, other))
    return float((actual - other).norm() / other.norm().clamp(min=1e-30))
