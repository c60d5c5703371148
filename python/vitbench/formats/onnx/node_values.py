"""Runs an ONNX graph so that it shows the values inside it."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import onnx.inliner
import torch

from vitbench.formats.onnx.graph import read_model
from vitbench.formats.onnx.session import as_input, session_in_memory
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import flat_inputs
from vitbench.worker.structure import Inputs

FLOAT16 = "tensor(float16)"
FLOATING = (FLOAT16, "tensor(float)", "tensor(double)")


def with_functions_inlined(file: str) -> Any:
    model = read_model(file)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def session_beside(model: Any, file: str) -> Any:
    """Opens an unoptimised CPU session for an edited graph whose external weights are still beside `file`."""
    return session_in_memory(model, str(Path(file).parent), optimised=False)


def showing_every_value(model: Any, file: str) -> Any:
    """Opens a session on a copy of the model in which every node's output is also a graph output."""
    graph = (model := copy.deepcopy(model)).graph
    outputs = {output.name for output in graph.output}
    inner = (name for node in graph.node for name in node.output if name and name not in outputs)
    graph.output.extend([onnx.ValueInfoProto(name=name) for name in inner])
    return session_beside(model, file)


def feeds_for(session: Any, inputs: Inputs, calling: Calling) -> dict[str, np.ndarray]:
    pairs = zip(session.get_inputs(), flat_inputs(inputs, calling), strict=False)
    return {arg.name: as_input(value, arg.type, torch.device("cpu")).numpy(force=True) for arg, value in pairs}
