"""Nested inputs and outputs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from vitbench.records.errors import UsageError

Inputs = tuple[Any, ...]
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Applies a function to each tensor of nested inputs. Containers become plain, as the C++ side reads no others."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UsageError(
        f"An input is a {type(value).__name__}. "
        "Inputs may be tensors, numbers, text and None, in lists, tuples and dicts."
    )


def tensors_of(inputs: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    map_tensors(tensors.append, inputs)
    return tensors


def shapes_of(inputs: Any) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape) for tensor in tensors_of(inputs)]


def placed(inputs: Inputs, device: torch.device | str, dtype: torch.dtype) -> Inputs:
    """Copies the inputs to the device, and casts their floating tensors to `dtype`."""
    copy: Inputs = map_tensors(lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype, copy=True), inputs)
    return copy


@dataclasses.dataclass(frozen=True)
class Kept:
    """The outputs that `--output` names."""

    items: dict[str, tuple[str, Any]]
    """Maps each name to its accessor in the model's whole result, and its value."""


def _children(value: Any) -> list[tuple[str, str, Any]] | None:
    """Returns a container's items as (name, accessor, item), without strings and None. A non-container gives None."""
    if isinstance(value, Kept):
        children = [(name, accessor, item) for name, (accessor, item) in value.items.items()]
    elif isinstance(value, Mapping):
        children = [(str(key), f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        children = [(str(index), f"[{index}]", item) for index, item in enumerate(value)]
    elif dataclasses.is_dataclass(value):
        children = [(field.name, f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        return None
    return [child for child in children if not isinstance(child[2], str | None)]


def _as_tensor(value: Any) -> Any:
    return torch.full((), value, dtype=_NUMBER_TYPES[type(value)]) if type(value) in _NUMBER_TYPES else value


def flatten(value: Any, name: str = "") -> list[tuple[str, torch.Tensor]]:
    """Lists a result's tensors and numbers as tensors, each with its dotted path."""
    children = _children(value)
    if children is None:
        tensor = _as_tensor(value)
        return [(name, tensor)] if isinstance(tensor, torch.Tensor) else []
    return [leaf for key, _, item in children for leaf in flatten(item, f"{name}.{key}" if name else key)]


def in_the_models_order(result: Any, names: Sequence[str]) -> list[torch.Tensor]:
    """Lists a file's outputs in the order of `names` if it uses those names, and otherwise in its own order."""
    outputs = dict(flatten(result))
    return [outputs[name] for name in names] if outputs.keys() == set(names) else list(outputs.values())


def named_items(value: Any) -> dict[str, tuple[str, Any]]:
    """Maps the path of each nested item to (accessor, item). A named tuple's items appear by index and by name."""
    items = {}
    for key, accessor, item in _children(value) or ():
        for name in (
            (key, value._fields[int(key)]) if isinstance(value, tuple) and hasattr(value, "_fields") else (key,)
        ):
            items[name] = accessor, item
            items |= {f"{name}.{path}": (accessor + rest, inner) for path, (rest, inner) in named_items(item).items()}
    return items


def as_tuples(value: Any) -> Any:
    """Converts a result to nested tuples. It is called while the model is being traced."""
    children = _children(value)
    return _as_tensor(value) if children is None else tuple(as_tuples(item) for _, _, item in children)


def as_tuples_expression(value: Any) -> str | None:
    """Returns source code that converts `out` to nested tuples, for a route that scripts. None if it needs none."""

    def is_plain(item: Any) -> bool:
        return isinstance(item, torch.Tensor) or (isinstance(item, tuple) and all(map(is_plain, item)))

    def spell(item: Any, path: str) -> str:
        children = _children(item)
        if children is None:
            return path
        return "(" + "".join(f"{spell(child, path + accessor)}, " for _, accessor, child in children) + ")"

    return None if is_plain(value) else spell(value, "out")
