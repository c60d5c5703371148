"""Inside OpenVINO's graph. Any node's value can be made an output, and a traced graph names its modules."""

import re
import statistics
from collections.abc import Iterable
from typing import Any

import openvino
import torch

from vitbench.formats.openvino import worker
from vitbench.formats.openvino.compiling import compiled, exact_settings, graph_caller, read_graph
from vitbench.records.other_precision import ByDefault, OtherPrecision
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import flat_inputs
from vitbench.worker.inside import weights
from vitbench.worker.inside.graphs import Graph, Node
from vitbench.worker.inside.opened import Opened
from vitbench.worker.probes import Answer, difference
from vitbench.worker.structure import Inputs


def open_file(file: str, device: str, calling: Calling) -> Opened:
    return Opened(
        worker.load(file, device, calling),
        lambda in_model, _: weights.compare(_weights(file), in_model),
        graph=lambda: _graph(file, calling),
    )


def elsewhere(file: str, calling: Calling, every: Iterable[Inputs]) -> OtherPrecision:
    """What its own defaults give."""
    settings = exact_settings(graph := read_graph(file))
    plain = compiled(graph, {})
    own = {name: getattr(value := plain.get_property(name), "get_type_name", value.__str__)() for name in settings}
    if not (differing := [f"{name}={value}" for name, value in settings.items() if own[name] != value]):
        return OtherPrecision()
    as_checked, by_default = graph_caller(compiled(graph, settings)), graph_caller(plain)
    errors, cosines, same_classes = [0.0], [1.0], []
    for inputs in (flat_inputs(each, calling) for each in every):
        checked, other = as_checked(inputs), by_default(inputs)
        is_sound = all(its.isfinite().sum() >= one.isfinite().sum() for one, its in zip(checked, other, strict=True))
        errors.append(difference(other, checked) if is_sound else 1.0)
        for one, its in zip(checked, other, strict=True):
            cosines.append(_worst_cosine(one, its) if is_sound and one.shape == its.shape else 0.0)
            if one.is_floating_point() and one.dim() == 2 and one.shape == its.shape and one.shape[1] > 1:
                same_classes += (one.argmax(1) == its.argmax(1)).tolist()
    by_default_gives = ByDefault(
        " and ".join(differing), max(errors), min(cosines), statistics.fmean(same_classes or [1])
    )
    return OtherPrecision(by_default=by_default_gives)


def _worst_cosine(checked: torch.Tensor, other: torch.Tensor) -> float:
    """Of the images of a floating output. Labels have none."""
    if not checked.is_floating_point() or not checked.numel():
        return 1.0
    one, its = (torch.atleast_2d(each).flatten(1).double().nan_to_num(0, 0, 0) for each in (checked, other))
    cosines = (one * its).sum(1) / (one.norm(dim=1) * its.norm(dim=1))
    return min(cosines.nan_to_num(0)[one.any(1)].tolist(), default=1.0)


def _weights(file: str) -> dict[str, torch.Tensor]:
    constants = (node for node in read_graph(file).get_ops() if node.get_type_name() == "Constant")
    return {
        node.get_friendly_name(): torch.tensor(node.get_data())
        for node in constants
        if node.get_element_type() == openvino.Type.f32
    }


def _graph(file: str, calling: Calling) -> Graph:
    graph = read_graph(file)
    operators, own = (
        [each for each in graph.get_ordered_ops() if each.get_type_name() not in ("Constant", "Result")],
        len(graph.outputs),
    )
    nodes = [
        Node(
            each.get_friendly_name(),
            each.get_type_name(),
            _modules_around(each.get_friendly_name()),
            tuple(map(_value_name, each.input_values())),
            tuple(map(_value_name, each.outputs())),
        )
        for each in operators
    ]
    shown = [port for each in operators for port in each.outputs() if port.get_element_type() == openvino.Type.f32]
    graph.add_results([openvino.opset13.result(port) for port in shown])
    call = graph_caller(compiled(graph, exact_settings(graph)))

    def run(inputs: Inputs) -> tuple[Answer, dict[str, torch.Tensor]]:
        values = call(flat_inputs(inputs, calling))
        return values[:own], dict(zip(map(_value_name, shown), values[own:], strict=True))

    return Graph(nodes, run)


def _value_name(port: Any) -> str:
    return f"{port.get_node().get_name()}:{port.get_index()}"


def _modules_around(name: str) -> tuple[str, ...]:
    """A trace names a node as in `__module.blocks.0.attn/aten::linear/Add`."""
    parts = found[1].split(".") if (found := re.match(r"__module\.([^/]+)/", name)) else []
    return tuple(".".join(parts[: end + 1]) for end in range(len(parts)))
