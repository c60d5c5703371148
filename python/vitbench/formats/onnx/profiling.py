"""Profiles a file with ONNX Runtime's own profiler, and finds the module of each node that it ran."""

import json
import os
import re
import tempfile
from collections.abc import Container, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import torch

from vitbench.formats.onnx.graph import modules_around, read_model
from vitbench.formats.onnx.session import open_session, session_caller
from vitbench.records.profile import ProfileStep, SlowCause, undisturbed
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import flat_inputs
from vitbench.worker.structure import Inputs

_CALLS = 6


def profile(file: str, device: str, calling: Calling, inputs: Inputs) -> list[ProfileStep]:
    """Returns the nodes of a call, each at its fastest in a few."""
    session = open_session(file, torch.device(device), os.path.join(tempfile.gettempdir(), "profile"))
    run = session_caller(session, torch.device(device))
    for _ in range(_CALLS):
        run(flat_inputs(inputs, calling))
    events = json.loads(Path(session.end_profiling()).read_bytes())
    graph = read_model(file).graph
    modules, of_shapes = _modules(_in_running_order(graph)), _computed_from_shapes(graph)

    def step(event: Any) -> ProfileStep:
        about, name = event["args"], _original_name(event["name"], modules)
        shape = next((dims for output in about.get("output_type_shape", ()) for dims in output.values()), None)
        is_on_the_cpu = device != "cpu" and about.get("provider") == "CPUExecutionProvider"
        cause = SlowCause.SHAPE_ARITHMETIC if name in of_shapes else SlowCause.FALLBACK if is_on_the_cpu else None
        return ProfileStep(about["op_name"], event["dur"], modules.get(name), shape[-1] if shape else None, cause=cause)

    calls = (event for event in events if event["name"] == "model_run")
    kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    return undisturbed(
        [[step(node) for node in kernels if 0 <= node["ts"] - call["ts"] <= call["dur"]] for call in calls]
    )


def _in_running_order(graph: Any) -> list[Any]:
    """Sorts the nodes. ONNX Runtime takes them in any order, and its float16 converter puts the input's cast last."""
    makers = {value: index for index, node in enumerate(graph.node) for value in node.output if value}
    needs = {index: [makers[value] for value in node.input if value in makers] for index, node in enumerate(graph.node)}
    return [graph.node[index] for index in TopologicalSorter(needs).static_order()]


def _modules(nodes: Sequence[Any]) -> dict[str, str | None]:
    """Maps the names of nodes and values to modules. A node that a quantiser added belongs to the one that reads it."""
    modules: dict[str, str | None] = {}
    has_names = any(map(modules_around, nodes))
    for node in reversed(nodes):
        around = modules_around(node)
        is_the_roots = has_names and (node.metadata_props or node.name.startswith("/"))
        read_by = next(filter(None, map(modules.get, node.output)), None)
        module = around[-1] if around else "" if is_the_roots else read_by
        modules |= dict.fromkeys([node.name, *node.output, *node.input], module)
    return {name: module for name, module in modules.items() if name}


def _computed_from_shapes(graph: Any) -> set[str]:
    """Returns the nodes and values that depend on the inputs' shapes and not on their values."""
    from_values = {value.name for value in graph.input} - {weight.name for weight in graph.initializer}
    from_shapes: set[str] = set()
    for node in _in_running_order(graph):
        reads_a_shape = node.op_type in ("Shape", "Size")
        if not reads_a_shape and not from_values.isdisjoint(node.input):
            from_values |= {*node.output}
        elif reads_a_shape or not from_shapes.isdisjoint(node.input):
            from_shapes |= {node.name, *node.output} - {""}
    return from_shapes


def _original_name(name: str, known: Container[str]) -> str:
    """The optimiser names a new node by adding to the name of an old node or value."""
    cuts = (cut.start() for cut in re.finditer(r"[/_]", name))
    return next((name[:cut] for cut in sorted(cuts, reverse=True) if name[:cut] in known), name)
