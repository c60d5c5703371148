"""OpenVINO's routes and its loader."""

import dataclasses
import math
from collections import Counter
from typing import Any

import openvino
import torch
from torch.utils._pytree import tree_leaves

from vitbench.formats.openvino.compiling import (
    PRECISION,
    PRECISION_NOTE,
    compiled,
    exact_settings,
    graph_caller,
    read_graph,
)
from vitbench.formats.program.names import tensor_names
from vitbench.formats.program.worker import exported_program
from vitbench.records.errors import UsageError
from vitbench.records.limits import MIN_QUANTISED_SHARE
from vitbench.records.promise import Axis
from vitbench.records.user_file import Calling, FileFacts, Input
from vitbench.records.words import Precision
from vitbench.worker.arguments import flat_inputs, pack_outputs
from vitbench.worker.exportable import Exportable
from vitbench.worker.structure import map_tensors, tensors_of
from vitbench.worker.tensor_facts import with_image_shape

_PRECISIONS = {"f32": Precision.FLOAT32, "f16": Precision.FLOAT16, "bf16": Precision.BFLOAT16}
_DTYPES = {"i32": "int32", "i64": "int64", "boolean": "bool", **dict.fromkeys(_PRECISIONS, "float32")}
_NARROW_WEIGHTS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "i8": "int8",
    "u8": "int8",
    "i4": "int4",
    "u4": "int4",
    "nf4": "nf4",
}


def _by_export(model: Exportable) -> Any:
    _require_float32(model)
    return _with_its_names_and_shapes(openvino.convert_model(exported_program(model)), model)


def _by_trace(model: Exportable) -> Any:
    _require_float32(model)
    traced = openvino.convert_model(_TensorsOnlyWrapper(model).eval(), example_input=tuple(tensors_of(model.example)))
    model.reset()
    return _with_its_names_and_shapes(traced, model)


def _by_export_or_trace(model: Exportable) -> Any:
    try:
        return _by_export(model)
    except UsageError:
        raise
    except Exception:
        return _by_trace(model)


class _TensorsOnlyWrapper(torch.nn.Module):
    """Wraps a model so that it takes only the example's tensors, and returns a flat tuple."""

    def __init__(self, model: Exportable) -> None:
        super().__init__()
        self.inner, self.example = model.with_tuple_outputs(), model.example

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        remaining = iter(tensors)
        return tuple(tree_leaves(self.inner(*map_tensors(lambda _: next(remaining), self.example))))


def _require_float32(model: Exportable) -> None:
    if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors_of(model.example)):
        raise UsageError("OpenVINO's routes start from float32. Give --precision float32, and see openvino:bfloat16.")


def _with_its_names_and_shapes(graph: Any, model: Exportable) -> Any:
    """Gives a graph the model's tensor names and shapes. OpenVINO leaves every axis free, which promises too much."""
    tensors, (inputs, outputs) = tensors_of(model.example), tensor_names(model, len(graph.outputs))
    if len(graph.inputs) != len(tensors):
        raise TypeError(f"OpenVINO's graph takes {len(graph.inputs)} inputs, and the model {len(tensors)} tensors")
    shapes = {
        index: openvino.PartialShape([-1 if axis in free else size for axis, size in enumerate(tensor.shape)])
        for index, (tensor, free) in enumerate(zip(tensors, model.dynamic_dimensions, strict=True))
    }
    graph.reshape(shapes)
    for port, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        port.set_names({name})
    return graph


def _save(graph: Any, file: str) -> None:
    openvino.save_model(graph, file, compress_to_fp16=False)


def by_export(model: Exportable, file: str) -> None:
    _save(_by_export(model), file)


def by_trace(model: Exportable, file: str) -> None:
    _save(_by_trace(model), file)


def by_bfloat16(model: Exportable, file: str) -> None:
    graph = _by_export_or_trace(model)
    graph.set_rt_info("bf16", PRECISION_NOTE)
    _save(graph, file)


def by_int8(model: Exportable, file: str) -> None:
    """Applies NNCF's static quantisation, in its mode for transformers."""
    import nncf

    assert model.calibration is not None
    batches = [[tensor.numpy() for tensor in tensors_of(batch)] for batch in model.calibration.batches]
    settings = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(batches)}
    # Seven bits for each weight. Without VNNI, a CPU adds two products in 16 bits, which eight would overflow.
    settings["advanced_parameters"] = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    _save(nncf.quantize(_by_export_or_trace(model), nncf.Dataset(batches), **settings), file)


def load(file: str, device: str, calling: Calling) -> Any:
    graph = read_graph(file)
    run, names = graph_caller(compiled(graph, exact_settings(graph))), [*map(name_of, graph.outputs)]
    return lambda *arguments: pack_outputs(run(flat_inputs(arguments, calling)), names, calling)


def name_of(port: Any) -> str:
    """Returns a port's shortest name, preferring one that does not start with a digit, as those left by a trace do."""
    return str(
        min(
            port.names,
            key=lambda name: (name[0].isdigit(), len(name), name),
            default=port.get_node().get_friendly_name(),
        )
    )


def inspect(file: str, facts: FileFacts) -> FileFacts:
    graph = read_graph(file)
    kinds = [port.get_element_type().get_type_name() for port in graph.inputs]
    shapes = tuple(_axes(port.get_partial_shape()) for port in graph.inputs)
    facts = dataclasses.replace(
        facts,
        inputs=tuple(
            Input((name_of(port),), True, _DTYPES.get(kind)) for port, kind in zip(graph.inputs, kinds, strict=True)
        ),
        inputs_are_flat=True,
        tensors=len(kinds),
        shapes=shapes,
        shapes_unread="one of its inputs has no rank" if None in shapes else None,
    )
    facts = with_image_shape(
        facts, [(_PRECISIONS[kind], shape) for kind, shape in zip(kinds, shapes, strict=True) if kind in _PRECISIONS]
    )
    return dataclasses.replace(facts, lossy=_lossy(graph, facts.precision))


def _axes(shape: Any) -> tuple[Axis, ...] | None:
    if shape.rank.is_dynamic:
        return None
    return tuple(
        Axis(max(1, dim.get_min_length()), dim.get_max_length() if dim.get_max_length() > 0 else None) for dim in shape
    )


def _lossy(graph: Any, precision: Precision | None) -> str | None:
    """Describes how a graph is quantised or lowered in precision, or returns None if it is neither."""
    if exact_settings(graph)[PRECISION] != "f32":
        return "a note to compute in bfloat16"
    values: Counter[str] = Counter()
    for node in graph.get_ops():
        if node.get_type_name() in ("FakeQuantize", "FakeConvert"):
            return "quantised operators"
        if node.get_type_name() == "Constant" and len(node.shape) > 1:
            values[node.get_element_type().get_type_name()] += math.prod(node.shape)
    narrow = (
        _NARROW_WEIGHTS.get(kind)
        for kind, count in values.most_common()
        if count >= MIN_QUANTISED_SHARE * values.total()
    )
    return next((f"{kind} weights" for kind in narrow if kind not in (None, precision)), None)
