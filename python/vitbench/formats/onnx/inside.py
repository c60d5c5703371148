"""Inside an ONNX file. Its operators do not pass through torch, and those weights can be read that kept their names."""

import numpy as np
import torch
from onnx import numpy_helper

from vitbench.formats.onnx import worker
from vitbench.formats.onnx.graph import read_model
from vitbench.records.user_file import Calling
from vitbench.worker.inside import weights
from vitbench.worker.inside.opened import Opened


def open_file(file: str, device: str, calling: Calling) -> Opened:
    return Opened(worker.load(file, device, calling), lambda in_model, _: weights.compare(_weights(file), in_model))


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
