"""Looks inside an ONNX file. It can read every node's value, and the weights that kept their names."""

from collections.abc import Iterable

import numpy as np
import torch
from onnx import numpy_helper

from vitbench.formats.onnx import worker
from vitbench.formats.onnx.graph import modules_around, read_model
from vitbench.formats.onnx.node_values import FLOATING, feeds_for, showing_every_value, with_functions_inlined
from vitbench.formats.onnx.overflow import first_overflow
from vitbench.formats.onnx.profiling import profile as profile
from vitbench.records.other_precision import OtherPrecision
from vitbench.records.user_file import Calling
from vitbench.worker.inside import weights
from vitbench.worker.inside.graphs import Graph, Node
from vitbench.worker.inside.opened import Opened
from vitbench.worker.probes import Answer
from vitbench.worker.structure import Inputs


def open_file(file: str, device: str, calling: Calling) -> Opened:
    return Opened(
        worker.load(file, device, calling),
        lambda in_model, _: weights.compare(_weights(file), in_model),
        graph=lambda: _graph(file, calling),
    )


def elsewhere(file: str, calling: Calling, probes: Iterable[Inputs]) -> OtherPrecision:
    """Reports the first float16 overflow on the probes that this CPU hides by computing in float32."""
    return OtherPrecision(overflow=first_overflow(file, calling, probes))


def _graph(file: str, calling: Calling) -> Graph:
    """Returns the nodes, and a function that runs them unfused on the CPU and returns their floating-point values."""
    model = with_functions_inlined(file)
    outputs, session = [output.name for output in model.graph.output], showing_every_value(model, file)
    names = [value.name for value in session.get_outputs() if value.type in FLOATING or value.name in outputs]

    def run(inputs: Inputs) -> tuple[Answer, dict[str, torch.Tensor]]:
        feeds = feeds_for(session, inputs, calling)
        arrays = {**feeds, **dict(zip(names, session.run(names, feeds), strict=True))}
        values = {name: torch.from_numpy(array) for name, array in arrays.items() if isinstance(array, np.ndarray)}
        answer = [values[name] for name in outputs if name in values]
        return answer, {name: value for name, value in values.items() if value.is_floating_point()}

    nodes = [
        Node(node.name, node.op_type, modules_around(node), (*node.input,), (*node.output,))
        for node in model.graph.node
    ]
    return Graph(nodes, run)


def _weights(file: str) -> dict[str, torch.Tensor]:
    """Reads the floating-point weights, except those of convolutions: exporters fold batch norms into them."""
    graph = read_model(file, with_weights=True).graph
    folded = {name for node in graph.node if node.op_type in ("Conv", "ConvTranspose") for name in node.input}
    arrays = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer if weight.name not in folded}
    return {
        name: torch.tensor(array.astype(np.float32)).bfloat16()
        if array.dtype.name == "bfloat16"
        else torch.tensor(array)
        for name, array in arrays.items()
        if "float" in array.dtype.name
    }
