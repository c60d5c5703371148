"""Reads facts from an ONNX graph. `onnx` is imported late, because that is slow and no launch needs it."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from vitbench.records.promise import Axis
from vitbench.records.user_file import FileFacts, Input
from vitbench.records.words import Precision
from vitbench.worker.tensor_facts import with_image_shape

# The keys are ONNX's codes for dtypes.
_PRECISIONS = {1: Precision.FLOAT32, 10: Precision.FLOAT16, 16: Precision.BFLOAT16}
_DTYPES = {6: "int32", 7: "int64", 9: "bool", **dict.fromkeys(_PRECISIONS, "float32")}
_QUANTISED = re.compile(r"[qQ]uantize|Integer|NBits|Bnb4|^Q(Linear|Ordered|Attention|Gemm|MoE)")
_UNNAMED_DIMS = ("", "?", "-1", "None")
_MATRIX_PRODUCT = re.compile(r"MatMul|Gemm|Conv$|Einsum|Attention")


def inspect(file: str, facts: FileFacts) -> FileFacts:
    model = read_model(file)
    weights = [tensor.name for tensor in model.graph.initializer]
    # Older exporters list the weights among the inputs.
    inputs = [value for value in model.graph.input if value.name not in weights]
    data_files = (
        entry.value for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"
    )
    facts = dataclasses.replace(
        facts,
        inputs=tuple(Input((value.name,), True, _DTYPES.get(value.type.tensor_type.elem_type)) for value in inputs),
        inputs_are_flat=True,
        tensors=len(inputs),
        shapes=tuple(tuple(map(_axis, value.type.tensor_type.shape.dim)) or None for value in inputs),
        shapes_unread=next(
            (
                f"its input {value.name} has no shape"
                for value in inputs
                if not value.type.tensor_type.HasField("shape")
            ),
            None,
        ),
        weight_names=tuple(weights),
        companions=tuple(sorted(set(data_files))),
    )
    typed = zip((value.type.tensor_type.elem_type for value in inputs), facts.shapes, strict=True)
    facts = with_image_shape(facts, [(_PRECISIONS[kind], shape) for kind, shape in typed if kind in _PRECISIONS])
    return dataclasses.replace(facts, lossy=_lossy(model, facts.precision))


def _axis(dim: Any) -> Axis:
    """Converts an ONNX dimension to an Axis. torch's exporter names a dependent dimension with a formula."""
    if dim.dim_value > 0:
        return Axis(dim.dim_value, dim.dim_value)
    name = dim.dim_param
    if multiple := re.fullmatch(r"(\d+)\*\w+", name):
        return Axis(int(multiple[1]), name=name, step=int(multiple[1]))
    return Axis(name=name if name not in _UNNAMED_DIMS else None, follows=re.search(r"[*+/(]| - ", name) is not None)


def _lossy(model: Any, precision: Precision | None) -> str | None:
    """Describes a graph's quantisation or autocast. A half-precision cast counts only if a matrix product takes it."""
    nodes = list(all_nodes(model))
    if any(_QUANTISED.search(node.op_type) for node in nodes):
        return "quantised operators"
    if precision is not Precision.FLOAT32:
        return None
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    casts = (node for node in nodes if node.op_type == "Cast")
    types |= {node.output[0]: field.i for node in casts for field in node.attribute if field.name == "to"}
    operands = (name for node in nodes if _MATRIX_PRODUCT.search(node.op_type) for name in node.input)
    narrow = {_PRECISIONS.get(types.get(name, 0), precision) for name in operands} - {precision}
    return f"matrix products in {min(narrow)}, behind float32 inputs" if narrow else None


def read_model(file: str, *, with_weights: bool = False) -> Any:
    import onnx

    return onnx.load(file, format="protobuf", load_external_data=with_weights)  # Do not guess it from the suffix.


def modules_around(node: Any) -> tuple[str, ...]:
    """Returns a node's enclosing modules, outermost first, from its metadata or, for the older exporter, its name."""
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), None)
    if scopes is not None:
        return tuple(filter(None, re.findall(r"'([^']*)'", scopes)[:-1]))
    path: list[str] = []
    for part in node.name.split("/")[1:-1] if node.name.startswith("/") else ():
        # Within a Sequential that is called, a part repeats its parent: /blocks/blocks.0/attn.
        outer = path[-1] if path else ""
        repeated = next((outer[: -len(end)] for end in _dotted_suffixes(outer) if part.startswith(f"{end}.")), None)
        path.append(f"{repeated}{part}" if repeated is not None else f"{outer}.{part}".lstrip("."))
    return tuple(path)


def _dotted_suffixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))] if name else []


def all_nodes(model: Any) -> Iterator[Any]:
    """Yields every node of a model, including those in its functions, branches and loops."""
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while pending:
        yield (node := pending.pop())
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]


def _tensors(model: Any) -> Iterator[Any]:
    yield from model.graph.initializer
    for attribute in (attribute for node in all_nodes(model) for attribute in node.attribute):
        yield from (attribute.t, *attribute.g.initializer)
