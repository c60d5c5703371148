"""Checks that `torch.compile` compiled the model. When it cannot, it silently runs eager."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vitbench.formats.inductor import internals
from vitbench.records.errors import UsageError
from vitbench.records.job import StoredModel
from vitbench.records.limits import MIN_COMPILED_SHARE


class CoverageChecked:
    """A compiled model whose first call raises unless compiled code did some of the real work."""

    def __init__(self, compiled: Any, model: StoredModel) -> None:
        self._compiled, self._model = compiled, model
        self._graphs: list[set[int]] | None = []
        """The ids of the tensors that each compiled graph took. It is None once the first call has ended."""
        internals.watch_compiled_graphs(self._record_graph)

    def __call__(self, *inputs: Any) -> Any:
        result = self._compiled(*inputs)
        if self._graphs is not None:
            graphs, self._graphs = self._graphs, None
            self._require_coverage(graphs, inputs)
        return result

    def _record_graph(self, graph: Any, arguments: Iterable[Any]) -> None:
        if self._graphs is not None:
            self._graphs.append({*map(id, arguments), *map(id, graph.parameters())})

    def _require_coverage(self, graphs: list[set[int]], inputs: tuple[Any, ...]) -> None:
        if not graphs:
            raise UsageError(f"torch.compile compiled nothing, so this would measure eager twice. {self._remedy()}")
        module, compiled_ids = internals.original_of(self._compiled), set[int]().union(*graphs)
        weights = {id(parameter): parameter.numel() for parameter in module.parameters()}
        compiled = sum(size for key, size in weights.items() if key in compiled_ids)
        if compiled >= MIN_COMPILED_SHARE * sum(weights.values()):
            return
        # A call may use only part of a large model. One more call shows which, but would change a stateful model.
        if not self._model.facts.stateful:
            with _TensorReads() as reads:
                module(*inputs)
            weights = {key: size for key, size in weights.items() if key in reads.tensors}
        if compiled < MIN_COMPILED_SHARE * sum(weights.values()):
            raise UsageError(
                f"torch.compile compiled only the code for {compiled / sum(weights.values()):.1%} of the weights, "
                f"so this would measure eager twice. {self._remedy()}"
            )

    def _remedy(self) -> str:
        device = self._model.reference.device
        if device != "cpu" and self._model.precision.dtype == "bfloat16" and torch.cuda.get_device_capability()[0] < 8:
            return "It does not compile bfloat16 for a GPU older than sm_80. Use --precision float16."
        return "Look for torch.compiler.disable in the model, or run it with TORCH_LOGS=graph_breaks to see why."


class _TensorReads(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: set[int] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.tensors.update(map(id, tree_leaves((args, kwargs))))
        return operator(*args, **(kwargs or {}))
