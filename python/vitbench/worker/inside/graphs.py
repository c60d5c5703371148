"""Inspects a file whose runtime exposes the value of every node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.records.contents import AddedError
from vitbench.worker.inside.operators import Values
from vitbench.worker.probes import Answer, norm_of
from vitbench.worker.structure import Inputs

_MOST_SUSPECTS = 40


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    modules: tuple[str, ...]
    """The modules that enclose the node, outermost first. It is empty where the file does not say."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} ({self.operator})" if self.name else f"the {self.operator} that makes {self.outputs[0]}"


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    """The nodes are in topological order."""
    run: Callable[[Inputs], tuple[Answer, Mapping[str, torch.Tensor]]]
    """A function that returns the outputs, and every floating value by name."""


class GraphValues:
    """Fills `Values` from one run of a graph, and remembers which node produced each value."""

    def __init__(self, graph: Graph, values: Values, inputs: Inputs) -> None:
        self._nodes = graph.nodes
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self.answer, tensors = graph.run(inputs)
        self._indexes = {name: kept[0] for name, tensor in tensors.items() if (kept := values.keep([tensor]))}
        self._names = {index: name for name, index in self._indexes.items()}
        # An optimiser leaves the names on a few nodes, which then seem to be all of their modules.
        if 2 * sum(bool(node.modules) for node in graph.nodes) > len(graph.nodes):
            self._label(values)

    def _label(self, values: Values) -> None:
        """Labels the values that enter or leave each module. A node with no modules may belong to its neighbours'."""
        for user in self._nodes:
            for name in user.inputs:
                maker = self._makers.get(name)
                before = set(maker.modules if maker else ())
                later = () if user.modules else user.outputs
                earlier = maker.inputs if maker and not maker.modules else ()
                crossings = [(module, False, later) for module in before - set(user.modules)]
                crossings += [(module, True, earlier) for module in set(user.modules) - before]
                for module, is_input, besides in crossings:
                    kept = (self._indexes[key] for key in (name, *besides) if key in self._indexes)
                    values.labelled.setdefault((module, is_input), []).extend(kept)
        used = {name for node in self._nodes for name in node.inputs}
        for name in self._indexes.keys() - used:
            for module in self._makers[name].modules if name in self._makers else ():
                values.labelled.setdefault((module, False), []).append(self._indexes[name])

    def nodes_behind(self, value: int | None, known: set[int | None]) -> tuple[str, ...]:
        """Names the node that produces a value, then its ancestors back to the known values, nearest first."""
        waiting, suspects = [self._names[value]] if value is not None else [], dict[Node, None]()
        while waiting and len(suspects) < _MOST_SUSPECTS:
            if (node := self._makers.get(waiting.pop(0))) is not None and node not in suspects and node.inputs:
                suspects[node] = None
                waiting += [name for name in node.inputs if self._indexes.get(name, -1) not in known]
        return tuple(map(str, suspects))


def added_errors(graph: Graph, model: torch.nn.Module, inputs: Inputs, file_inputs: Inputs) -> list[AddedError]:
    """Measures the error that each layer adds, by running the model's layer on the file's input to that layer."""
    by_size: dict[int, list[torch.Tensor]] = {}
    for tensor in graph.run(file_inputs)[1].values():
        by_size.setdefault(tensor.numel(), []).append(tensor.flatten())
    errors: dict[str, AddedError] = {}

    def nearest(true: torch.Tensor) -> torch.Tensor | None:
        """Finds the file's value that is closest to this tensor of the model, or None if none is close."""
        flat, some = true.flatten().cpu().float(), slice(None, None, (true.numel() // 4096) | 1)
        alike = by_size.get(true.numel(), ())
        match = min(
            alike, key=lambda other: float((other[some] - flat[some]).norm().nan_to_num(torch.inf)), default=None
        )
        return match.view(true.shape).to(true) if match is not None and norm_of(match - flat) < norm_of(flat) else None

    def measure(name: str, layer: torch.nn.Module, arguments: Any, result: Any) -> None:
        if len(arguments) != 1 or not all(
            torch.is_tensor(value) and value.is_floating_point() for value in (*arguments, result)
        ):
            return
        if (file_input := nearest(arguments[0])) is not None and (
            actual := nearest(expected := layer.forward(file_input))
        ) is not None:
            errors[name] = AddedError(name, norm_of(actual - expected) / norm_of(expected))

    layers = [(name, layer) for name, layer in model.named_modules() if list(layer.parameters(recurse=False))]
    hooks = [
        layer.register_forward_hook(lambda *call, name=name: measure(name, *call))
        for name, layer in layers
        if not list(layer.children())
    ]
    with torch.inference_mode():
        model(*inputs)
    for hook in hooks:
        hook.remove()
    return sorted(errors.values(), key=lambda added: -added.error)
