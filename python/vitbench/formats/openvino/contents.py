"""Looks inside an OpenVINO graph. Any node's value can be made an output, and a traced graph names its modules."""

import re
import statistics
from collections.abc import Iterable
from typing import Any

import openvino
import torch

from vitbench.formats.openvino import worker
from vitbench.formats.openvino.compiling import as_array, compiled, exact_settings, graph_caller, read_graph
from vitbench.records.other_precision import ByDefault, OtherPrecision
from vitbench.records.profile import ProfileStep, SlowCause
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import flat_inputs
from vitbench.worker.inside import weights
from vitbench.worker.inside.graphs import Graph, Node
from vitbench.worker.inside.opened import Opened
from vitbench.worker.probes import Answer, difference
from vitbench.worker.structure import Inputs

_PROFILED_CALLS = 30


def open_file(file: str, device: str, calling: Calling) -> Opened:
    return Opened(
        worker.load(file, device, calling),
        lambda in_model, _: weights.compare(_weights(file), in_model),
        graph=lambda: _graph(file, calling),
    )


def elsewhere(file: str, calling: Calling, probes: Iterable[Inputs]) -> OtherPrecision:
    """Measures how far the outputs under OpenVINO's default settings are from those under the checked settings."""
    settings = exact_settings(graph := read_graph(file))
    plain = compiled(graph, {})
    defaults = {name: getattr(value := plain.get_property(name), "get_type_name", value.__str__)() for name in settings}
    if not (differing := [f"{name}={value}" for name, value in settings.items() if defaults[name] != value]):
        return OtherPrecision()
    as_checked, by_default = graph_caller(compiled(graph, settings)), graph_caller(plain)
    errors, cosines, same_classes = [0.0], [1.0], []
    for inputs in (flat_inputs(probe, calling) for probe in probes):
        exact, default = as_checked(inputs), by_default(inputs)
        stays_finite = all(
            right.isfinite().sum() >= left.isfinite().sum() for left, right in zip(exact, default, strict=True)
        )
        errors.append(difference(default, exact) if stays_finite else 1.0)
        for left, right in zip(exact, default, strict=True):
            cosines.append(_worst_cosine(left, right) if stays_finite and left.shape == right.shape else 0.0)
            if left.is_floating_point() and left.dim() == 2 and left.shape == right.shape and left.shape[1] > 1:
                same_classes += (left.argmax(1) == right.argmax(1)).tolist()
    by_default_gives = ByDefault(
        " and ".join(differing), max(errors), min(cosines), statistics.fmean(same_classes or [1])
    )
    return OtherPrecision(by_default=by_default_gives)


def _worst_cosine(checked: torch.Tensor, other: torch.Tensor) -> float:
    """Returns the lowest cosine similarity of any image, or 1 for an output that is not floating-point, like labels."""
    if not checked.is_floating_point() or not checked.numel():
        return 1.0
    left, right = (torch.atleast_2d(tensor).flatten(1).double().nan_to_num(0, 0, 0) for tensor in (checked, other))
    cosines = (left * right).sum(1) / (left.norm(dim=1) * right.norm(dim=1))
    return min(cosines.nan_to_num(0)[left.any(1)].tolist(), default=1.0)


def _weights(file: str) -> dict[str, torch.Tensor]:
    constants = (node for node in read_graph(file).get_ops() if node.get_type_name() == "Constant")
    return {
        node.get_friendly_name(): torch.tensor(node.get_data())
        for node in constants
        if node.get_element_type() == openvino.Type.f32
    }


def _graph(file: str, calling: Calling) -> Graph:
    """Returns the nodes, and a function that runs the graph and returns its outputs and every float32 value."""
    graph = read_graph(file)
    operators, output_count = (
        [node for node in graph.get_ordered_ops() if node.get_type_name() not in ("Constant", "Result")],
        len(graph.outputs),
    )
    nodes = [
        Node(
            node.get_friendly_name(),
            node.get_type_name(),
            _modules_around(node.get_friendly_name()),
            tuple(map(_value_name, node.input_values())),
            tuple(map(_value_name, node.outputs())),
        )
        for node in operators
    ]
    shown = [port for node in operators for port in node.outputs() if port.get_element_type() == openvino.Type.f32]
    graph.add_results([openvino.opset13.result(port) for port in shown])
    call = graph_caller(compiled(graph, exact_settings(graph)))

    def run(inputs: Inputs) -> tuple[Answer, dict[str, torch.Tensor]]:
        values = call(flat_inputs(inputs, calling))
        return values[:output_count], dict(zip(map(_value_name, shown), values[output_count:], strict=True))

    return Graph(nodes, run)


def _value_name(port: Any) -> str:
    return f"{port.get_node().get_name()}:{port.get_index()}"


def _modules_around(name: str) -> tuple[str, ...]:
    """Returns the enclosing modules, outermost first, from a name like `__module.blocks.0.attn/aten::linear/Add`."""
    parts = match[1].split(".") if (match := re.match(r"__module\.([^/]+)/", name)) else []
    return tuple(".".join(parts[: end + 1]) for end in range(len(parts)))


def profile(file: str, device: str, calling: Calling, inputs: Inputs) -> list[ProfileStep]:
    """Returns the layers that OpenVINO runs, with their mean times over a few calls."""
    graph = read_graph(file)
    model = compiled(graph, {**exact_settings(graph), "PERF_COUNT": "YES"})
    arrays = [
        as_array(value, port.get_element_type().to_dtype())
        for value, port in zip(flat_inputs(inputs, calling), model.inputs, strict=True)
    ]
    request = model.create_infer_request()
    for _ in range(_PROFILED_CALLS):
        request.infer(arrays)
    layers = {layer.get_friendly_name(): layer for layer in model.get_runtime_model().get_ordered_ops()}
    ran = (info for info in request.profiling_info if info.status == info.Status.EXECUTED and info.node_name in layers)
    return [_step(info, layers[info.node_name]) for info in ran]


def _step(info: Any, layer: Any) -> ProfileStep:
    fused = layer.get_rt_info()["originalLayersNames"].astype(str).split(",")
    around = next(filter(None, map(_modules_around, [*fused, info.node_name])), None)
    shape = layer.get_output_partial_shape(0) if layer.get_output_size() else None
    width = shape[-1].get_length() if shape is not None and len(shape) and shape[-1].is_static else None
    cause = SlowCause.FALLBACK if info.node_type == "Reference" else None
    if info.node_type == "ShapeOf" or info.exec_type.lower().endswith("_i32"):
        cause = SlowCause.SHAPE_ARITHMETIC
    return ProfileStep(
        info.node_type, info.real_time.total_seconds() * 1e6, around[-1] if around else None, width, cause=cause
    )
