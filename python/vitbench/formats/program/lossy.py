"""Detects whether an fx graph or its tensors are quantised or autocast."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from vitbench.formats import lossy
from vitbench.worker import tensor_facts

_HALVES = (torch.float16, torch.bfloat16)


def of_tensors(tensors: Iterable[object]) -> str | None:
    return lossy.of_weights(
        (str(tensor.dtype), tensor.numel()) for tensor in _unwrap_subclasses(tensors) if tensor.dim() > 1
    )


def _unwrap_subclasses(tensors: Iterable[object]) -> Iterator[torch.Tensor]:
    """Yields the tensors with subclasses unwrapped. torchao's weights look like floats, but hold integers inside."""
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and hasattr(tensor, "__tensor_flatten__"):
            yield from _unwrap_subclasses(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        elif isinstance(tensor, torch.Tensor):
            yield tensor


def of_graph(module: torch.fx.GraphModule, tensors: Iterable[object]) -> str | None:
    """Describes how a graph is quantised or autocast, or returns None if it is neither."""
    tensors, layers = list(tensors), list(module.modules())
    nodes = [node for layer in layers if isinstance(layer, torch.fx.GraphModule) for node in layer.graph.nodes]
    calls = [node for node in nodes if node.op in ("call_function", "call_method")]
    code = " ".join([*(str(node.target) for node in calls), *(type(layer).__module__ for layer in layers)])
    is_float32 = tensor_facts.main_precision(_unwrap_subclasses(tensors)) == "float32"
    narrow = next(filter(None, map(_narrow_dtype, calls)), None) if is_float32 else None
    return of_tensors(tensors) or lossy.of_operators(code) or (lossy.autocast(narrow) if narrow else None)


def _narrow_dtype(node: Any) -> torch.dtype | None:
    """Returns the half-precision dtype of an autocast region or a matrix product, or None for any other node."""
    name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
    if name in ("wrap_with_autocast", "_enter_autocast"):
        padded: list[Any] = [*node.args, None, True]
        _, dtype, enabled, *_ = padded
        return dtype if enabled and dtype in _HALVES else None
    dtype = getattr(node.meta.get("val"), "dtype", None)
    return dtype if dtype in _HALVES and lossy.MATRIX_PRODUCT.fullmatch(name) else None
