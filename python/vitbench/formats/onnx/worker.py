"""ONNX's routes and its loader."""

from typing import Any

import torch

from vitbench.formats.onnx.graph import inspect as inspect
from vitbench.formats.onnx.mixing import chosen_mix
from vitbench.formats.onnx.naming import name_inputs
from vitbench.formats.onnx.quantising import FULL_INT8_CPU_FEATURES, require_float32, save_quantised
from vitbench.formats.onnx.session import open_session, session_caller
from vitbench.formats.program.names import tensor_names
from vitbench.formats.program.worker import draft_program, exported_program
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import flat_inputs, pack_outputs
from vitbench.worker.exportable import Exportable, Made


def _program_to_onnx(program: Any, model: Exportable, opset: int | None = None) -> Any:
    """Converts an exported program to ONNX, with the model's input and output names and without stack traces."""
    inputs, outputs = tensor_names(model, len(program.graph_signature.user_outputs))
    translated = torch.onnx.export(program, output_names=outputs, opset_version=opset, dynamo=True, verbose=False)
    name_inputs(translated.model.graph, inputs, model.dynamic_dimensions)
    for graph in (translated.model.graph, *translated.model.functions.values()):
        for node in graph.all_nodes():  # `explain` goes by the names of the modules, which stay.
            node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    return translated


def by_export(model: Exportable, file: str) -> None:
    _program_to_onnx(exported_program(model), model).save(file, external_data=True)


def by_draft_export(model: Exportable, file: str) -> None:
    _program_to_onnx(draft_program(model), model).save(file, external_data=True)


def by_opset23(model: Exportable, file: str) -> None:
    """This is the first opset with an operator for attention. In earlier ones it is two products and a softmax."""
    _program_to_onnx(exported_program(model), model, 23).save(file, external_data=True)


def by_int8(model: Exportable, file: str) -> None:
    save_quantised(_program_to_onnx(exported_program(model), model).model_proto, file)


def by_int8_mixed(model: Exportable, file: str) -> Made:
    assert model.calibration is not None
    graph = _program_to_onnx(exported_program(model), model).model_proto
    require_float32(graph)
    needed = tuple(name for name in FULL_INT8_CPU_FEATURES if name in model.cpu_features)[:1]
    mix, spared = chosen_mix(graph, model.calibration, bits=8 if needed else 7)
    save_quantised(graph, file, mix.bits, spared)
    return Made(mix, needed)


def load(file: str, device: str, calling: Calling) -> Any:
    session = open_session(file, torch.device(device))
    run, names = session_caller(session, torch.device(device)), [arg.name for arg in session.get_outputs()]

    def call(*arguments: Any) -> Any:
        return pack_outputs(run(flat_inputs(arguments, calling)), names, calling)

    return call
