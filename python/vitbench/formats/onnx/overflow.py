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


def first_overflow(file: str, calling: Calling, every: Iterable[Inputs]) -> Overflow | None:
    model = with_functions_inlined(file)
    if not _holds_float16(model):
        return None
    narrow = {each.name for each in showing_every_value(model, file).get_outputs() if each.type == FLOAT16}
    makers = [(name, copy.deepcopy(node)) for node in model.graph.node for name in node.output if name in narrow]
    outputs = [each.name for each in model.graph.output]
    _widen(model.graph)
    peaks = _watch(model.graph, [name for name, _ in makers])
    session = session_beside(model, file)

    def run(feeds: dict[str, np.ndarray], overflowing: Sequence[int]) -> list[Any]:
        limits = np.full(len(makers) + 1, np.inf, np.float32)
        limits[list(overflowing)] = _ROUNDS_TO_INFINITY
        return list(session.run([*outputs, *peaks], {**feeds, _LIMITS: limits}))

    for probe, inputs in enumerate(every):
        given = feeds_for(session, inputs, calling)
        feeds = {name: each.astype(np.float32) if each.dtype == np.float16 else each for name, each in given.items()}
        found = run(feeds, ())
        answer, reached = found[: len(outputs)], found[len(outputs) :]
        beyond = [index for index, peak in enumerate(reached) if peak >= _ROUNDS_TO_INFINITY]
        if beyond and _is_spoilt(run(feeds, beyond), answer):
            first = next((each for each in beyond if _is_spoilt(run(feeds, [each]), answer)), beyond[0])
            node = makers[first][1]
            module = next(reversed(modules_around(node)), None)
            return Overflow(f"{node.name or node.output[0]} ({node.op_type})", module, float(reached[first]), probe)
    return None


def _holds_float16(model: Any) -> bool:
    types = [each.data_type for each in model.graph.initializer]
    types += [each.type.tensor_type.elem_type for each in model.graph.input]
    types += [each.i for node in all_nodes(model) for each in node.attribute if each.name == "to"]
    return TensorProto.FLOAT16 in types


def _is_spoilt(answer: Sequence[Any], sound: Sequence[Any]) -> bool:
    for own, true in zip(answer, sound, strict=False):
        if isinstance(true, np.ndarray) and true.dtype.kind == "f":
            held = np.abs(true) < _ROUNDS_TO_INFINITY if (true > -_ROUNDS_TO_INFINITY).any() else np.isfinite(true)
            if own.shape != true.shape or (np.isposinf(own) & np.isfinite(true)).any():
                return True
            if not np.linalg.norm(own[held] - true[held]) <= Precision.FLOAT16.floor * np.linalg.norm(true[held]):
                return True
    return False


def _widen(graph: Any) -> None:
    """Each source of float16 gives float32. The weights stay as they are stored, and get a cast."""
    nodes = []

    def cast_into(name: str) -> str:
        nodes.append(helper.make_node("Cast", [f"{name}.float16"], [name], to=TensorProto.FLOAT))
        return f"{name}.float16"

    weights = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for weight in (each for each in graph.initializer if each.data_type == TensorProto.FLOAT16):
        weight.name = cast_into(weight.name)
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype", "stash_type") and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type == TensorProto.FLOAT16:
                node.output[0] = cast_into(node.output[0])
            elif attribute.HasField("g"):
                _widen(attribute.g)
    del graph.node[:]
    graph.node.extend(nodes)


def _watch(graph: Any, names: Sequence[str]) -> list[str]:
    """Makes each value infinite from its own limit on. Returns the outputs that give their largest finite sizes."""
    places, nodes = {name: index for index, name in enumerate(names)}, []
    constants = {"overflow.one": 1.0, "overflow.zero": 0.0, "overflow.infinity": np.inf}
    graph.initializer.extend(numpy_helper.from_array(np.float32(value), name) for name, value in constants.items())
    graph.input.append(helper.make_tensor_value_info(_LIMITS, TensorProto.FLOAT, [len(names) + 1]))
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        for slot, name in [(slot, name) for slot, name in enumerate(node.output) if name in places]:
            own = node.output[slot] = f"overflow.{places[name]}"
            graph.initializer.append(numpy_helper.from_array(np.int64(places[name]), f"{own}.place"))
            graph.output.append(helper.make_tensor_value_info(f"{own}.peak", TensorProto.FLOAT, None))
            nodes += [
                helper.make_node("Abs", [own], [f"{own}.size"]),
                helper.make_node("Less", [f"{own}.size", "overflow.infinity"], [f"{own}.is_finite"]),
                helper.make_node("Where", [f"{own}.is_finite", f"{own}.size", "overflow.zero"], [f"{own}.finite"]),
                helper.make_node("ReduceMax", [f"{own}.finite"], [f"{own}.largest"], keepdims=0),
                helper.make_node("Max", [f"{own}.largest", "overflow.zero"], [f"{own}.peak"]),  # A value may be empty.
                helper.make_node("Gather", [_LIMITS, f"{own}.place"], [f"{own}.given"]),
                # The graph must wait for the peak. Or the runtime would keep every value, and find the peaks last.
                helper.make_node("Mul", [f"{own}.peak", "overflow.zero"], [f"{own}.nothing"]),
                helper.make_node("Add", [f"{own}.given", f"{own}.nothing"], [f"{own}.limit"]),
                helper.make_node("Less", [f"{own}.size", f"{own}.limit"], [f"{own}.fits"]),
                helper.make_node("Where", [f"{own}.fits", "overflow.one", "overflow.infinity"], [f"{own}.factor"]),
                helper.make_node("Mul", [own, f"{own}.factor"], [name]),
            ]
    del graph.node[:]
    graph.node.extend(nodes)
    return [f"overflow.{index}.peak" for index in range(len(names))]
