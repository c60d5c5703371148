"""Finds a float16 overflow that a CPU hides: ONNX Runtime computes much of such a graph in float32 there.

The whole graph runs in float32, and each value that the file holds in float16 can be told to turn infinite where
float16 would. An overflow counts only if that spoils an answer. In a mask of -65504 it does not.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from vitbench.formats.onnx.graph import all_nodes, modules_around
from vitbench.formats.onnx.node_values import (
    FLOAT16,
    feeds_for,
    session_beside,
    showing_every_value,
    with_functions_inlined,
)
from vitbench.records.other_precision import Overflow
from vitbench.records.user_file import Calling
from vitbench.records.words import Precision
from vitbench.worker.structure import Inputs

_ROUNDS_TO_INFINITY = 65520.0
_LIMITS = "overflow.limits"


def first_overflow(file: str, calling: Calling, probes: Iterable[Inputs]) -> Overflow | None:
    """Returns the first value that would overflow in float16 and spoil an output on one of the probes, or None."""
    model = with_functions_inlined(file)
    if not _holds_float16(model):
        return None
    halves = {value.name for value in showing_every_value(model, file).get_outputs() if value.type == FLOAT16}
    producers = [(name, copy.deepcopy(node)) for node in model.graph.node for name in node.output if name in halves]
    outputs = [output.name for output in model.graph.output]
    _widen_to_float32(model.graph)
    peaks = _add_overflow_limits(model.graph, [name for name, _ in producers])
    session = session_beside(model, file)

    def run(feeds: dict[str, np.ndarray], overflowing: Sequence[int]) -> list[Any]:
        limits = np.full(len(producers) + 1, np.inf, np.float32)
        limits[list(overflowing)] = _ROUNDS_TO_INFINITY
        return list(session.run([*outputs, *peaks], {**feeds, _LIMITS: limits}))

    for probe, inputs in enumerate(probes):
        original = feeds_for(session, inputs, calling)
        feeds = {name: feed.astype(np.float32) if feed.dtype == np.float16 else feed for name, feed in original.items()}
        results = run(feeds, ())
        answer, maxima = results[: len(outputs)], results[len(outputs) :]
        beyond = [index for index, peak in enumerate(maxima) if peak >= _ROUNDS_TO_INFINITY]
        if beyond and _is_spoilt(run(feeds, beyond), answer):
            first = next((index for index in beyond if _is_spoilt(run(feeds, [index]), answer)), beyond[0])
            node = producers[first][1]
            module = next(reversed(modules_around(node)), None)
            return Overflow(f"{node.name or node.output[0]} ({node.op_type})", module, float(maxima[first]), probe)
    return None


def _holds_float16(model: Any) -> bool:
    types = [weight.data_type for weight in model.graph.initializer]
    types += [value.type.tensor_type.elem_type for value in model.graph.input]
    types += [field.i for node in all_nodes(model) for field in node.attribute if field.name == "to"]
    return TensorProto.FLOAT16 in types


def _is_spoilt(answer: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Returns whether a floating-point output changed its shape, became +inf or moved beyond float16's rounding."""
    for actual, true in zip(answer, expected, strict=False):
        if isinstance(true, np.ndarray) and true.dtype.kind == "f":
            kept = np.abs(true) < _ROUNDS_TO_INFINITY if (true > -_ROUNDS_TO_INFINITY).any() else np.isfinite(true)
            if actual.shape != true.shape or (np.isposinf(actual) & np.isfinite(true)).any():
                return True
            if not np.linalg.norm(actual[kept] - true[kept]) <= Precision.FLOAT16.floor * np.linalg.norm(true[kept]):
                return True
    return False


def _widen_to_float32(graph: Any) -> None:
    """Converts a float16 graph to float32 in place. The weights stay as they are stored, and get a Cast node."""
    nodes = []

    def cast_into(name: str) -> str:
        nodes.append(helper.make_node("Cast", [f"{name}.float16"], [name], to=TensorProto.FLOAT))
        return f"{name}.float16"

    weights = {weight.name for weight in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for weight in (tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16):
        weight.name = cast_into(weight.name)
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype", "stash_type") and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type == TensorProto.FLOAT16:
                node.output[0] = cast_into(node.output[0])
            elif attribute.HasField("g"):
                _widen_to_float32(attribute.g)
    del graph.node[:]
    graph.node.extend(nodes)


def _add_overflow_limits(graph: Any, names: Sequence[str]) -> list[str]:
    """Makes each named value infinite at a limit given as an input. Returns the outputs of their finite peaks."""
    places, nodes = {name: index for index, name in enumerate(names)}, []
    constants = {"overflow.one": 1.0, "overflow.zero": 0.0, "overflow.infinity": np.inf}
    graph.initializer.extend(numpy_helper.from_array(np.float32(value), name) for name, value in constants.items())
    graph.input.append(helper.make_tensor_value_info(_LIMITS, TensorProto.FLOAT, [len(names) + 1]))
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        for slot, name in [(slot, name) for slot, name in enumerate(node.output) if name in places]:
            tag = node.output[slot] = f"overflow.{places[name]}"
            graph.initializer.append(numpy_helper.from_array(np.int64(places[name]), f"{tag}.place"))
            graph.output.append(helper.make_tensor_value_info(f"{tag}.peak", TensorProto.FLOAT, None))
            nodes += [
                helper.make_node("Abs", [tag], [f"{tag}.size"]),
                helper.make_node("Less", [f"{tag}.size", "overflow.infinity"], [f"{tag}.is_finite"]),
                helper.make_node("Where", [f"{tag}.is_finite", f"{tag}.size", "overflow.zero"], [f"{tag}.finite"]),
                helper.make_node("ReduceMax", [f"{tag}.finite"], [f"{tag}.largest"], keepdims=0),
                helper.make_node("Max", [f"{tag}.largest", "overflow.zero"], [f"{tag}.peak"]),  # A value may be empty.
                helper.make_node("Gather", [_LIMITS, f"{tag}.place"], [f"{tag}.given"]),
                # Depend on the peak, or the runtime would keep every value in memory and compute the peaks last.
                helper.make_node("Mul", [f"{tag}.peak", "overflow.zero"], [f"{tag}.nothing"]),
                helper.make_node("Add", [f"{tag}.given", f"{tag}.nothing"], [f"{tag}.limit"]),
                helper.make_node("Less", [f"{tag}.size", f"{tag}.limit"], [f"{tag}.fits"]),
                helper.make_node("Where", [f"{tag}.fits", "overflow.one", "overflow.infinity"], [f"{tag}.factor"]),
                helper.make_node("Mul", [tag, f"{tag}.factor"], [name]),
            ]
    del graph.node[:]
    graph.node.extend(nodes)
    return [f"overflow.{index}.peak" for index in range(len(names))]
