"""Inside an ONNX file. Every node's value can be asked for, and those weights can be read that kept their names."""

from collections.abc import Iterable

import numpy as np
import torch
from onnx import numpy_helper

from vitbench.formats.onnx import worker
from vitbench.formats.onnx.graph import modules_around, read_model
from vitbench.formats.onnx.node_values import FLOATING, feeds_for, showing_every_value, with_functions_inlined
from vitbench.formats.onnx.overflow import first_overflow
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


def elsewhere(file: str, calling: Calling, every: Iterable[Inputs]) -> OtherPrecision:
    return OtherPrecision(overflow=first_overflow(file, calling, every))


def _graph(file: str, calling: Calling) -> Graph:
    """It runs on the CPU and as it is written, with nothing fused."""
    model = with_functions_inlined(file)
    outputs, session = [each.name for each in model.graph.output], showing_every_value(model, file)
    names = [each.name for each in session.get_outputs() if each.type in FLOATING or each.name in outputs]

    def run(inputs: Inputs) -> tuple[Answer, dict[str, torch.Tensor]]:
        feeds = feeds_for(session, inputs, calling)
        found = {**feeds, **dict(zip(names, session.run(names, feeds), strict=True))}
        values = {name: torch.from_numpy(each) for name, each in found.items() if isinstance(each, np.ndarray)}
        answer = [values[name] for name in outputs if name in values]
        return answer, {name: each for name, each in values.items() if each.is_floating_point()}

    nodes = [
        Node(each.name, each.op_type, modules_around(each), (*each.input,), (*each.output,))
        for each in model.graph.node
    ]
    return Graph(nodes, run)


def _weights(file: str) -> dict[str, torch.Tensor]:
    """An exporter folds a batch norm into the convolution before it, under that one's name, so those are left out."""
    graph = read_model(file, with_weights=True).graph
    folded = {name for node in graph.node if node.op_type in ("Conv", "ConvTranspose") for name in node.input}
    arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer if each.name not in folded}
    return {
        name: torch.tensor(array.astype(np.float32)).bfloat16()
        if array.dtype.name == "bfloat16"
        else torch.tensor(array)
        for name, array in arrays.items()
        if "float" in array.dtype.name
    }
