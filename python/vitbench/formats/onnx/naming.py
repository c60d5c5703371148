"""Gives the inputs of an exported graph, and their free axes, the names that a server will show."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


def name_inputs(graph: Any, names: Sequence[str], free: Sequence[Mapping[int, str]]) -> None:
    """Renames an onnx_ir graph's inputs and free axes. A multiple keeps its factor, as in `16*height_steps`."""
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    if len(graph.inputs) != len(names):
        return
    symbols: dict[str, str] = {}
    for value, name, axes in zip(graph.inputs, names, free, strict=True):
        for other in [item for item in (*values, *graph.initializers.values()) if item.name == name]:
            other.name = name if other is value else f"{name}.inner"
        value.name = name
        for index, axis in axes.items():
            if symbol := re.fullmatch(r"(\d+\*)?(s\d+)", str(value.shape[index])):
                wanted = f"{axis}_steps" if symbol[1] else axis
                if wanted not in symbols.values():  # Axes that the exporter left apart stay apart.
                    symbols.setdefault(symbol[2], wanted)
    for value in (item for item in values if symbols and item.shape is not None):
        dims = [
            dim
            if isinstance(dim, int) or dim.value is None
            else re.sub(r"\bs\d+\b", lambda match: symbols.get(match[0], match[0]), dim.value)
            for dim in value.shape
        ]
        value.shape = type(value.shape)(dims)
