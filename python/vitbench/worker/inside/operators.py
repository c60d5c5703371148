"""Watches the operators of a call, as they pass through torch's dispatcher."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from vitbench.records.job import Tap
from vitbench.worker import taps
from vitbench.worker.probes import Answer, answer_of
from vitbench.worker.structure import Inputs, flatten


class _OperatorWatcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, callback: Callable[[Any, list[torch.Tensor], list[torch.Tensor]], None]) -> None:
        super().__init__()
        self.callback = callback

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.callback(operator, _tensors((args, kwargs)), _tensors(result))
        return result


def _tensors(value: Any) -> list[torch.Tensor]:
    leaves = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    return [leaf for leaf in leaves if leaf.layout == torch.strided and not leaf.is_nested]


class Values:
    """Holds samples of the floating tensors that one call of a file computes or reads, if a tap has their size."""

    def __init__(self, sizes: Collection[int]) -> None:
        self.by_size: dict[int, list[int]] = {size: [] for size in sizes}
        self.samples: list[torch.Tensor] = []
        self.labelled: dict[tuple[str, bool], list[int]] = {}
        self._known, self._sampling = WeakIdKeyDictionary(), False

    def record(self, call: Callable[..., Any], inputs: Inputs) -> Answer:
        self.labelled.clear()
        with torch.inference_mode(), _OperatorWatcher(self._on_operator):
            result = call(*inputs)
        return answer_of(result)

    def label(self, module: str, is_input: bool, value: Any) -> None:
        self.labelled.setdefault((module, is_input), []).extend(self.keep(_tensors(value)))

    def _on_operator(self, _: Any, arguments: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        if not self._sampling:
            # An argument that no operator made is an input, or the result of a module that was constant-folded.
            self.keep([*(tensor for tensor in arguments if tensor not in self._known), *results])

    def keep(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """Samples each floating tensor that has a wanted size, and returns the indexes of the new samples."""
        start, self._sampling = len(self.samples), True
        for tensor in tensors:
            self._known[tensor] = True
            if tensor.is_floating_point() and tensor.numel() in self.by_size:
                self.by_size[tensor.numel()].append(len(self.samples))
                self.samples.append(taps.sample(tensor, taps.stride_of(tensor.shape)).cpu())
        self._sampling = False
        return list(range(start, len(self.samples)))


class Flow:
    """Traces which taps each tap and each output of a model is directly computed from."""

    def __init__(self, model: torch.nn.Module, tapped: Sequence[Tap], inputs: Inputs) -> None:
        self.sources: list[tuple[int, ...]] = [() for _ in tapped]
        self.sizes = [0 for _ in tapped]
        self._of_tensor, self._written_into = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._taps = {(tap.module, tap.is_input): (index, tap) for index, tap in enumerate(tapped)}
        with torch.inference_mode(), taps.listening(model, self._on_module), _OperatorWatcher(self._on_operator):
            result = model(*inputs)
        self.of_outputs = [self._sources_of([tensor]) for _, tensor in flatten(result)]

    def _sources_of(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        return {
            index
            for tensor in tensors
            for index in [*self._of_tensor.get(tensor, ()), *self._written_into.get(tensor.untyped_storage(), ())]
        }

    def _on_operator(self, operator: Any, arguments: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        sources = self._sources_of(arguments)
        writes = hasattr(operator, "_schema") and operator._schema.is_mutable
        for tensor in results:
            if writes:  # Every view of that memory has changed with it.
                self._written_into[tensor.untyped_storage()] = sources
            elif not any(tensor is argument for argument in arguments):
                self._of_tensor[tensor] = sources

    def _on_module(self, name: str, is_input: bool, _: str, value: Any) -> None:
        if (name, is_input) in self._taps:
            index, tap = self._taps[name, is_input]
            tensor = value[0] if tap.in_tuple else value
            self.sources[index], self.sizes[index] = tuple(sorted(self._sources_of([tensor]))), tensor.numel()
            self._of_tensor[tensor] = {index}
            if tensor.nbytes == tensor.untyped_storage().nbytes():
                self._written_into.pop(tensor.untyped_storage(), None)
