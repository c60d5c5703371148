"""Implements `--submodule` and `--output`, which select a part of a model and some of its outputs."""

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from vitbench.models.built import Built
from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.worker.compat import drop_forward_hook
from vitbench.worker.structure import Inputs, Kept, flatten, named_items


def find_submodule(whole: torch.nn.Module, path: str) -> torch.nn.Module:
    part, walked = whole, list[str]()
    for name in path.split("."):
        children = dict(part.named_children())
        if not isinstance(child := getattr(part, name, None), torch.nn.Module):
            owner = ".".join(walked) or type(whole).__name__
            available = ", ".join(".".join([*walked, key]) for key in children) or "none"
            hint = suggestion(path, dict(whole.named_modules()))
            raise UsageError(f"--submodule {path} is not in the model.{hint} The parts of {owner} are: {available}.")
        part, walked = child, [*walked, name]
    if type(part).forward is torch.nn.Module.forward and "forward" not in vars(part):
        available = ", ".join(f"{path}.{name}" for name, _ in part.named_children()) or "none"
        raise UsageError(
            f"--submodule {path} is a {type(part).__name__}, which has no forward. Its parts: {available}."
        )
    return part


def with_submodule(built: Built, path: str, size: Size) -> Built:
    """Narrows the model to a submodule, with the inputs that the model passes it, or else the model's own inputs."""
    whole, part = built.module, find_submodule(built.module, path)

    def draw(batch: int, size: Size) -> Inputs:
        return built.inputs(batch, size) if built.inputs else (torch.randn(batch, 3, *size),)

    def inputs(batch: int, size: Size) -> Inputs:
        return capture_submodule_inputs(part, whole, draw(batch, size))

    # The whole may need more than images, as CLIP needs text.
    with contextlib.suppress(Exception):
        drawn = draw(1, size)
        if list(map(id, capture_submodule_inputs(part, whole, drawn))) != list(map(id, drawn)):
            return dataclasses.replace(built, module=part, inputs=inputs)
    return dataclasses.replace(built, module=part)


class _ReachedError(Exception):
    """Stops the whole model's forward pass at the submodule. Its `args` are the submodule's arguments."""


def capture_submodule_inputs(part: torch.nn.Module, whole: torch.nn.Module, inputs: Inputs) -> Inputs:
    """Runs `whole` until it calls `part`, and returns the arguments of that call without trailing options."""

    def stop(_: Any, args: Inputs, kwargs: dict[str, Any]) -> None:
        signature = inspect.signature(part.forward)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        arguments, parameters = list(call.args), list(signature.parameters.values())
        # Options such as `return_dict` are no inputs.
        while 1 < len(arguments) <= len(parameters) and parameters[len(arguments) - 1].default is not signature.empty:
            if any(tensor.dim() for _, tensor in flatten(arguments[-1])):
                break
            arguments.pop()
        raise _ReachedError(*arguments)

    with part.register_forward_pre_hook(stop, prepend=True, with_kwargs=True), torch.no_grad():
        try:
            whole(*inputs)
        except _ReachedError as reached:
            return reached.args
    raise LookupError("The model did not call its submodule")


def keep_outputs(module: torch.nn.Module, names: Sequence[str], others: Sequence[str] = ()) -> None:
    """Makes the module return only the named outputs. It uses a hook, since a wrapper would rename every weight."""

    def keep(_module: Any, _arguments: Any, result: Any) -> Kept:
        items = named_items(result)
        if unknown := [name for name in names if name not in items]:
            raise UsageError(_no_such_output(unknown[0], result, others))
        return Kept({name: items[name] for name in names})

    def without_the_hook() -> torch.nn.Module:
        whole = copy.copy(module)
        del vars(whole)["__prepare_scriptable__"]
        drop_forward_hook(whole, hook.id)
        return whole

    hook = module.register_forward_hook(keep)
    # The hook cannot be scripted. So the whole model is, and `ModelFacts.as_tuples` picks from its result.
    vars(module)["__prepare_scriptable__"] = without_the_hook


def with_all_outputs(module: torch.nn.Module) -> torch.nn.Module:
    """Returns the module as it was before `keep_outputs`."""
    return vars(module)["__prepare_scriptable__"]()


def _no_such_output(name: str, result: Any, others: Sequence[str]) -> str:
    available = [*(path for path, _ in flatten(result) if path), *others]
    if not available:
        return f"--output {name} is not an output: the model returns one tensor, with no name. Leave out --output."
    listed = ", ".join(dict.fromkeys(available))
    return f"--output {name} is not an output of the model.{suggestion(name, available)} Its outputs are: {listed}."


def places_of_outputs(eager: Any, names: Sequence[str], inputs: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Returns the names of all of a model's outputs, and the indexes of the kept ones. `eager` is an `EagerCall`.

    Both are empty where one that is kept is no tensor of the model's, such as a number.
    """
    whole = dataclasses.replace(eager, module=with_all_outputs(eager.module)).raw(inputs)
    outputs, items = flatten(whole), named_items(whole)
    places = {id(tensor): index for index, (_, tensor) in enumerate(outputs)}
    kept = [places.get(id(tensor)) for name in names for _, tensor in flatten(items[name][1])]
    if None in kept or len(kept) == len(outputs):
        return (), ()
    return tuple(name for name, _ in outputs), tuple(index for index in kept if index is not None)
