"""Makes a bad index raise on a GPU as it does on a CPU.

On a GPU it fails an assertion in a kernel, after which every call in that process fails. So wherever vitbench gives
a model something that it may refuse, each operator that takes integers is first tried on the CPU.

Generated scripts hold the source of this file, so it depends on torch alone.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_INDEX_TYPES = (torch.int64, torch.int32)


class RefusedOnTheCpuError(IndexError):
    """An operator refused its arguments on the CPU, and so was never started on the GPU."""


class CheckedIndexes(TorchDispatchMode):
    """Tries each GPU operator that takes integers on the CPU first, so that a bad index raises there."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        may_assert = "assert" in operator.__name__ or any(tensor.dtype in _INDEX_TYPES for tensor in tensors)
        is_plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        if may_assert and is_plain and any(tensor.is_cuda for tensor in tensors) and "device" not in kwargs:
            cpu_args, cpu_kwargs = tree_map_only(torch.Tensor, lambda t: t.to("cpu", copy=True), (args, kwargs))
            try:
                operator(*cpu_args, **cpu_kwargs)
            except (IndexError, RuntimeError) as error:
                # Any other error may only mean that the CPU lacks the operator, or lacks it in this dtype.
                words = ("out of bounds", "out of range", "Class values", "negative")
                if (
                    isinstance(error, IndexError)
                    or "assert" in operator.__name__
                    or any(w in str(error) for w in words)
                ):
                    raise RefusedOnTheCpuError(str(error)) from None
        return operator(*args, **kwargs)
