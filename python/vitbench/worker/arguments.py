"""The fixed structure of arguments that a program, or a package made from one, was exported with."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from vitbench.records.user_file import Calling, Input


def of_call(arguments: Sequence[Any]) -> list[tuple[tuple[int | str, ...], Any]]:
    """Returns each leaf of the arguments with its path, in the order in which the C++ core counts them."""
    return [(tuple(map(_key, path)), value) for path, value in pytree.tree_flatten_with_path(arguments)[0]]


def _key(step: Any) -> int | str:
    key = next(getattr(step, name) for name in ("idx", "key", "name") if hasattr(step, name))
    return key if isinstance(key, int) else str(key)


def described(structure: Any, are_tensors: Sequence[bool | None]) -> tuple[Input, ...]:
    """Describes each input of an exported program. `structure` is the pytree spec of the pair (args, kwargs)."""
    values = of_call(pytree.tree_unflatten(range(structure.num_leaves), structure))
    return tuple(Input(path[1:], is_tensor) for (path, _), is_tensor in zip(values, are_tensors, strict=True))


def rearranged(function: Any, structure: Any, calling: Calling, constants: Sequence[Any]) -> Any:
    """Wraps an exported function so that it takes the model's arguments in place of its own."""
    if (sources := calling.inputs) is None:
        return function

    def call(*model_args: Any) -> Any:
        values = pytree.tree_leaves(model_args)
        leaves = [
            constant if index is None else values[index] for index, constant in zip(sources, constants, strict=True)
        ]
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        return function(*args, **kwargs)

    vars(call)["__wrapped__"] = function
    return call


def flat_inputs(arguments: Sequence[Any], calling: Calling) -> list[Any]:
    """Returns the inputs of a file that takes a flat list. Built-in routes take the model's tensors, in order."""
    values = pytree.tree_leaves(arguments)
    if calling.inputs is None:
        return [value for value in values if isinstance(value, torch.Tensor)]
    return [values[index] for index in calling.inputs]


def pack_outputs(outputs: Sequence[Any], names: Sequence[str], calling: Calling) -> Any:
    """Packs a file's outputs. A user's file with unique output names gives a dict, so they can be matched by name."""
    if len(outputs) == 1:
        return outputs[0]
    is_named = calling.inputs is not None and len(set(names)) == len(outputs)
    return dict(zip(names, outputs, strict=True)) if is_named else tuple(outputs)
