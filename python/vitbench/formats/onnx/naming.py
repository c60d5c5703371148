"""Gives the inputs of an exported graph, and their free axes, the names that a server will show."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


def name_inputs(graph: Any, names: Sequence[str], free: Sequence[Mapping[int, str]]) -> None:
    """The graph is of onnx_ir. An axis that must be a multiple keeps its factor: `16*height_steps`."""
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    if len(graph.inputs) != len(names):
        return
    symbols: dict[str, str] = {}
    for value, name, axes in zip(graph.inputs, names, free, strict=True):
        for other in [each for each in (*values, *graph.initializers.values()) if each.name == name]:
            other.name = name if other is value else f"{name}.inner"
        value.name = name
        for index, axis in axes.items():
            if symbol := re.fullmatch(r"(\d+\*)?(s\d+)", str(value.shape[index])):
                wanted = f"{axis}_steps" if symbol[1] else axis
                if wanted not in symbols.values():  # Axes that the exporter left apart stay apart.
                    symbols.setdefault(symbol[2], wanted)
    for value in (each for each in values if symbols and each.shape is not None):
        sides = [
            side
            if isinstance(side, int) or side.value is None
            else re.sub(r"\bs\d+\b", lambda found: symbols.get(found[0], found[0]), side.value)
            for side in value.shape
        ]
        value.shape = type(value.shape)(sides)
