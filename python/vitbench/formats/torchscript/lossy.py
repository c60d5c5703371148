"""Detects whether a TorchScript module is quantised or autocast."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from vitbench.formats import lossy
from vitbench.formats.program.lossy import of_tensors
from vitbench.worker import tensor_facts

# The keys are the dtype codes that a TorchScript graph uses.
_HALVES = {5: "float16", 15: "bfloat16"}


def of_module(module: Any, graph: Any, constants: Sequence[torch.Tensor]) -> str | None:
    """Describes how a module is quantised or autocast, or returns None if it is neither."""
    tensors = [*module.parameters(), *module.buffers(), *constants]
    nodes = list(_nodes(graph))
    quantised = of_tensors(tensors) or lossy.of_operators(" ".join(node.kind() for node in nodes))
    if quantised or tensor_facts.main_precision(tensors) != "float32":
        return quantised
    if re.search(r"autocast_mode\.autocast = prim::CreateObject", str(graph)) and _enables_autocast(nodes):
        return "a region under autocast"
    products = (node for node in nodes if lossy.MATRIX_PRODUCT.fullmatch(node.kind().removeprefix("aten::")))
    casts = (_cast_to(value.node()) for node in products for value in node.inputs())
    return next((lossy.autocast(dtype) for dtype in casts if dtype), None)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _enables_autocast(nodes: Sequence[Any]) -> bool:
    """Returns whether any autocast region may be enabled. Models also enter autocast to turn it off."""
    settings = (node for node in nodes if node.kind() == "prim::SetAttr" and node.s("name") == "_enabled")
    return any(node.inputsAt(1).toIValue() is not False for node in settings)


def _cast_to(node: Any) -> str | None:
    """Returns the half-precision dtype that a node casts to, or None if it is no such cast."""
    if node.kind() not in ("aten::to", "aten::_to_copy"):
        return None
    numbers = (value.toIValue() for value in node.inputs() if str(value.type()) == "int")
    return _HALVES.get(next(numbers, 0))
