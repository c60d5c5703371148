"""ONNX's routes and its loader."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from vitbench.formats.onnx.graph import inspect as inspect
from vitbench.formats.onnx.quantising import save_quantised
from vitbench.formats.onnx.session import open_session, session_caller
from vitbench.formats.program.worker import draft_program, exported_program
from vitbench.records.user_file import Calling
from vitbench.worker.exportable import Exportable


def _translated(program: Any) -> Any:
    names = [f"output{index}" for index in range(len(program.graph_signature.user_outputs))]
    return torch.onnx.export(program, output_names=names, dynamo=True, verbose=False)


def by_export(model: Exportable, file: str) -> None:
    _translated(exported_program(model)).save(file, external_data=True)


def by_draft_export(model: Exportable, file: str) -> None:
    _translated(draft_program(model)).save(file, external_data=True)


def by_int8(model: Exportable, file: str) -> None:
    save_quantised(_translated(exported_program(model)).model_proto, file)


def load(file: str, device: str, calling: Calling) -> Any:
    """A file takes a flat list of tensors. Those of the built-in routes take the model's, in order."""
    session = open_session(file, torch.device(device))
    run, sources = session_caller(session, torch.device(device)), calling.inputs
    names = [each.name for each in session.get_outputs()]

    def call(*arguments: Any) -> Any:
        values = tree_leaves(arguments)
        if sources is None:
            outputs = run([value for value in values if isinstance(value, torch.Tensor)])
        else:
            outputs = run([values[index] for index in sources])
        if len(outputs) == 1:
            return outputs[0]
        # Outputs that someone has named after the model's are held against those, in whatever order they come.
        return tuple(outputs) if sources is None else dict(zip(names, outputs, strict=True))

    return call
