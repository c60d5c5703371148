"""Whether a graph of fx's, or the tensors beside it, are quantised or autocast."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from vitbench.formats import lossy
from vitbench.worker import tensor_facts

_HALVES = (torch.float16, torch.bfloat16)


def of_tensors(tensors: Iterable[object]) -> str | None:
    return lossy.of_weights((str(each.dtype), each.numel()) for each in _plain(tensors) if each.dim() > 1)


def _plain(tensors: Iterable[object]) -> Iterator[torch.Tensor]:
    """torchao's weights look floating, and keep their integers inside."""
    for each in tensors:
        if isinstance(each, torch.Tensor) and hasattr(each, "__tensor_flatten__"):
            yield from _plain(getattr(each, name) for name in each.__tensor_flatten__()[0])
        elif isinstance(each, torch.Tensor):
            yield each


def of_graph(module: torch.fx.GraphModule, tensors: Iterable[object]) -> str | None:
    tensors, layers = list(tensors), list(module.modules())
    nodes = [node for layer in layers if isinstance(layer, torch.fx.GraphModule) for node in layer.graph.nodes]
    calls = [node for node in nodes if node.op in ("call_function", "call_method")]
    code = " ".join([*(str(node.target) for node in calls), *(type(layer).__module__ for layer in layers)])
    is_wide = tensor_facts.main_precision(_plain(tensors)) == "float32"
    narrow = next(filter(None, map(_narrow_dtype, calls)), None) if is_wide else None
    return of_tensors(tensors) or lossy.of_operators(code) or (lossy.autocast(narrow) if narrow else None)


def _narrow_dtype(node: Any) -> torch.dtype | None:
    """Of a region under autocast, or of a matrix product."""
    name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
    if name in ("wrap_with_autocast", "_enter_autocast"):
        padded: list[Any] = [*node.args, None, True]
        _, dtype, enabled, *_ = padded
        return dtype if enabled and dtype in _HALVES else None
    dtype = getattr(node.meta.get("val"), "dtype", None)
    return dtype if dtype in _HALVES and lossy.MATRIX_PRODUCT.fullmatch(name) else None
