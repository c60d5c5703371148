"""A file whose runtime shows the value of every node."""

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
    """Those around it, from the outermost. Empty where the file does not say."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} ({self.operator})" if self.name else f"the {self.operator} that makes {self.outputs[0]}"


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    """In an order in which they can run."""
    run: Callable[[Inputs], tuple[Answer, Mapping[str, torch.Tensor]]]
    """Gives the outputs, and every floating value by name."""


class GraphValues:
    """Fills `Values` from one run, and remembers which node made each."""

    def __init__(self, graph: Graph, values: Values, inputs: Inputs) -> None:
        self._nodes = graph.nodes
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self.answer, found = graph.run(inputs)
        self._indexes = {name: kept[0] for name, tensor in found.items() if (kept := values.keep([tensor]))}
        self._names = {index: name for name, index in self._indexes.items()}
        # An optimiser leaves the names on a few nodes, which then seem to be all of their modules.
        if 2 * sum(bool(node.modules) for node in graph.nodes) > len(graph.nodes):
            self._label(values)

    def _label(self, values: Values) -> None:
        """A node with no modules may belong to those of its neighbours, so its own values count too."""
        for user in self._nodes:
            for name in user.inputs:
                maker = self._makers.get(name)
                before = set(maker.modules if maker else ())
                later = () if user.modules else user.outputs
                earlier = maker.inputs if maker and not maker.modules else ()
                crossings = [(module, False, later) for module in before - set(user.modules)]
                crossings += [(module, True, earlier) for module in set(user.modules) - before]
                for module, is_input, besides in crossings:
                    kept = (self._indexes[each] for each in (name, *besides) if each in self._indexes)
                    values.labelled.setdefault((module, is_input), []).extend(kept)
        used = {name for node in self._nodes for name in node.inputs}
        for name in self._indexes.keys() - used:
            for module in self._makers[name].modules if name in self._makers else ():
                values.labelled.setdefault((module, False), []).append(self._indexes[name])

    def nodes_behind(self, value: int | None, known: set[int | None]) -> tuple[str, ...]:
        """The node that makes a value, and then those that lead to it from other known values, the nearest first."""
        waiting, found = [self._names[value]] if value is not None else [], dict[Node, None]()
        while waiting and len(found) < _MOST_SUSPECTS:
            if (node := self._makers.get(waiting.pop(0))) is not None and node not in found and node.inputs:
                found[node] = None
                waiting += [name for name in node.inputs if self._indexes.get(name, -1) not in known]
        return tuple(map(str, found))


def added_errors(graph: Graph, model: torch.nn.Module, inputs: Inputs, file_inputs: Inputs) -> list[AddedError]:
    """Gives each of the model's layers the file's own input to it. What then differs, the layer has added itself."""
    by_size: dict[int, list[torch.Tensor]] = {}
    for tensor in graph.run(file_inputs)[1].values():
        by_size.setdefault(tensor.numel(), []).append(tensor.flatten())
    found: dict[str, AddedError] = {}

    def nearest(true: torch.Tensor) -> torch.Tensor | None:
        flat, some = true.flatten().cpu().float(), slice(None, None, (true.numel() // 4096) | 1)
        alike = by_size.get(true.numel(), ())
        own = min(alike, key=lambda each: float((each[some] - flat[some]).norm().nan_to_num(torch.inf)), default=None)
        return own.view(true.shape).to(true) if own is not None and norm_of(own - flat) < norm_of(flat) else None

    def measure(name: str, layer: torch.nn.Module, arguments: Any, result: Any) -> None:
        if len(arguments) != 1 or not all(
            torch.is_tensor(each) and each.is_floating_point() for each in (*arguments, result)
        ):
            return
        if (given := nearest(arguments[0])) is not None and (own := nearest(due := layer.forward(given))) is not None:
            found[name] = AddedError(name, norm_of(own - due) / norm_of(due))

    layers = [(name, each) for name, each in model.named_modules() if list(each.parameters(recurse=False))]
    hooks = [
        layer.register_forward_hook(lambda *call, name=name: measure(name, *call))
        for name, layer in layers
        if not list(layer.children())
    ]
    with torch.inference_mode():
        model(*inputs)
    for hook in hooks:
        hook.remove()
    return sorted(found.values(), key=lambda each: -each.error)
