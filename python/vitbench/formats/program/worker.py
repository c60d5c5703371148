"""Makes, reads and calls ExportedPrograms."""

import dataclasses
from typing import Any

import torch

from vitbench.formats.program import lossy
from vitbench.records.promise import Axis
from vitbench.records.user_file import Calling, FileFacts
from vitbench.worker import arguments, tensor_facts
from vitbench.worker.arguments import rearranged
from vitbench.worker.exportable import Exportable
from vitbench.worker.structure import tensors_of


class FixedDimensionError(Exception):
    pass


def exported_program(model: Exportable) -> Any:
    shapes = dynamic_shapes(model)
    return _require_free_axes(
        torch.export.export(model.for_export(), model.example, dynamic_shapes=shapes, strict=False), model
    )


def draft_program(model: Exportable) -> Any:
    program = torch.export.draft_export(model.for_export(), model.example, dynamic_shapes=dynamic_shapes(model))
    model.assumptions.extend(issue.failure_type.name.lower().replace("_", " ") for issue in program._report.failures)
    model.reset()  # A draft runs the model for real.
    return _require_free_axes(program, model)


def dynamic_shapes(model: Exportable) -> Any:
    """Marks the free axes `Dim.AUTO`, which leaves to the probes what it cannot prove. A named `Dim` would refuse
    correct models."""
    if not any(model.dynamic_dimensions):
        return None
    shapes = torch.export.ShapesCollection()
    for tensor, dimensions in zip(tensors_of(model.example), model.dynamic_dimensions, strict=True):
        if dimensions:
            shapes[tensor] = dict.fromkeys(dimensions, torch.export.Dim.AUTO)
    return shapes


def _require_free_axes(program: Any, model: Exportable) -> Any:
    """Returns the program, or raises if `Dim.AUTO` silently fixed a dimension that should be free."""
    values = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    fixed = {
        f"the {name} at {tensor.shape[index]}": None
        for tensor, dimensions in zip(tensors, model.dynamic_dimensions, strict=True)
        for index, name in dimensions.items()
        if str(tensor.shape[index]).isdigit()
    }
    if fixed:
        raise FixedDimensionError(
            f"The model's code fixes {' and '.join(fixed)}, which --dynamic promises to leave free."
        )
    return program


def plain_graph_module(program: Any) -> Any:
    """Converts a program to a GraphModule that can be pickled and scripted, unlike `program.module()`."""
    module = program.module(check_guards=False)  # The submodule that checks inputs cannot be pickled.
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    outputs = graph.graph_copy(module.graph, copies)
    graph.output(torch.utils._pytree.tree_unflatten(list(outputs), program.call_spec.out_spec))
    for node in list(graph.nodes):
        if node.op == "call_function" and "_assert_tensor_metadata" in str(node.target):
            graph.erase_node(node)
        elif node.op == "call_function":
            node.target = getattr(node.target, "overloadpacket", node.target)
    return torch.fx.GraphModule(module, graph)


def inspect_program(file: str, facts: FileFacts) -> FileFacts:
    program = _read(file)
    values = _input_values(program)
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    facts = dataclasses.replace(
        facts,
        precision=tensor_facts.main_precision(program.parameters()),
        inputs=arguments.described(program.call_spec.in_spec, [isinstance(value, torch.Tensor) for value in values]),
        tensors=len(tensors),
        shapes=tuple(tuple(_axis(dim, program.range_constraints) for dim in tensor.shape) for tensor in tensors),
        has_guards=True,
        weight_names=tuple(program.graph_signature.parameters),
        lossy=lossy.of_graph(program.graph_module, [*program.state_dict.values(), *program.constants.values()]),
    )
    return tensor_facts.with_images(facts, tensors)


def _axis(dim: Any, ranges: Any) -> Axis:
    if str(dim).isdigit():
        return Axis(int(dim), int(dim))
    step, symbol = dim.node.expr.as_coeff_Mul()
    if symbol not in ranges or not symbol.is_Symbol:
        return Axis(follows=True)
    lower, upper = max(1, int(ranges[symbol].lower)), ranges[symbol].upper
    return Axis(lower * int(step), int(upper * step) if upper.is_Integer else None, str(dim), int(step))


def load_program(file: str, device: str, calling: Calling) -> Any:
    program = _read(file)
    if calling.move_from is not None:
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, {calling.move_from: device})
    return rearranged(program.module(), program.call_spec.in_spec, calling, _input_values(program))


def _read(file: str) -> Any:
    with open(file, "rb") as stream:  # Given a path, torch requires the suffix .pt2.
        return torch.export.load(stream)


def _input_values(program: Any) -> list[Any]:
    """Returns the program's user inputs: a fake tensor for each tensor, and the value of each constant."""
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    return [
        getattr(spec.arg, "value", node.meta.get("val"))
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
        if spec.kind is torch.export.graph_signature.InputKind.USER_INPUT
    ]
