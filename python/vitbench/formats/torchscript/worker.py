"""TorchScript's routes. The C++ runner loads its files, and Python loads them only to inspect them."""

import dataclasses
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch

from vitbench.formats.origins import rewrite_archive, without_source
from vitbench.formats.program.worker import exported_program, plain_graph_module
from vitbench.formats.torchscript import lossy
from vitbench.formats.torchscript.functions import jit
from vitbench.formats.torchscript.taps import script_exposed
from vitbench.records.job import Tap
from vitbench.records.user_file import Calling, FileFacts
from vitbench.worker import tensor_facts
from vitbench.worker.exportable import Exportable


class ScriptedHolder(torch.nn.Module):
    """Holds a scripted model. Its `forward` is defined once the model's signature is known."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = False


def scripted_model(model: Exportable) -> Any:
    scripted = jit("script")(model.module)
    return returning(model.as_tuples, scripted, len(model.example)) if model.as_tuples else scripted


def _save_without_source(module: Any, file: str) -> None:
    jit("save")(module, file)
    rewrite_archive(file, without_source)


def by_script(model: Exportable, file: str) -> None:
    _save_without_source(scripted_model(model), file)


def by_script_with_taps(model: Exportable, file: str, taps: Sequence[Tap]) -> None:
    scripted, tapped = script_exposed(model.module, taps)
    _save_without_source(returning(f"({model.as_tuples or 'out'}, {tapped})", scripted, len(model.example)), file)


def returning(expression: str, scripted: Any, arguments: int) -> Any:
    """Wraps a scripted model so that it returns an expression of its result, `out`."""
    parameters = scripted.forward.schema.arguments[1 : 1 + arguments]
    names = [f"input{index}" for index in range(len(parameters))]
    typed = ", ".join(f"{name}: {p.type.annotation_str}" for name, p in zip(names, parameters, strict=True))
    wrapper = jit("script")(ScriptedHolder(scripted))
    wrapper.define(f"def forward(self, {typed}):\n    out = self.model({', '.join(names)})\n    return {expression}\n")
    return wrapper


def traced_model(model: Exportable) -> Any:
    example = tuple(torch.tensor(value) if isinstance(value, int | float) else value for value in model.example)
    # The probes do the work of the trace's own check, and a wrong answer must not look like a failed export.
    traced = jit("trace")(model.with_tuple_outputs(), example, check_trace=False)
    model.reset()
    return traced


def by_trace(model: Exportable, file: str) -> None:
    _save_without_source(traced_model(model), file)


def by_freeze(model: Exportable, file: str) -> None:
    """Freezes the scripted model, or the traced one if scripting fails."""
    try:
        module = scripted_model(model)
    except Exception:
        module = traced_model(model)
    _save_without_source(jit("freeze")(module.eval()), file)


def _symbolically_traced(model: Exportable) -> Any:
    """Traces with fx and removes the wrapper module, which would cost each layer a lookup that eager does not make."""
    traced, parts = torch.fx.symbolic_trace(model.with_tuple_outputs()), {}
    nodes = [node for node in traced.graph.nodes if node.op in ("call_module", "get_attr")]
    inner = {node.target.split(".")[1] for node in nodes if node.target.startswith("model.")}
    # Keep the wrapper if a name would clash, or if the whole model is one of torch's layers.
    if any(hasattr(traced, name) for name in inner - {"model"}) or any(node.target == "model" for node in nodes):
        return traced
    for node in nodes:
        part, node.target = operator.attrgetter(node.target)(traced), node.target.removeprefix("model.")
        parts[node.target] = part
    rooted = torch.fx.GraphModule(parts, traced.graph)
    rooted.training = False
    return rooted


def by_fx(model: Exportable, file: str) -> None:
    try:
        scripted = jit("script")(_symbolically_traced(model))
    except Exception:
        scripted = jit("script")(plain_graph_module(exported_program(model)))
    _save_without_source(scripted, file)


def inspect(file: str, facts: FileFacts) -> FileFacts:
    module = jit("load")(file, map_location="cpu")
    graph, parameters = module.inlined_graph, module.forward.schema.arguments[1:]
    # Freezing turns the weights into constants.
    constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant") if _holds_tensor(node)]
    return dataclasses.replace(
        facts,
        precision=tensor_facts.main_precision([*module.parameters()] or constants),
        device=_device_in_code(str(graph), facts.saved_on),
        arguments=(sum(not parameter.has_default_value() for parameter in parameters), len(parameters)),
        weight_names=tuple(name for name, _ in module.named_parameters()),
        lossy=lossy.of_module(module, graph, constants),
    )


def _holds_tensor(constant: Any) -> bool:
    return bool(constant.output().type().kind() == "TensorType" and constant.hasAttribute("value"))


def _device_in_code(graph: str, saved_on: str | None) -> str | None:
    """Returns the device that the graph hard-codes, if any. A trace records one for each tensor that the model made.

    Loading does not move those tensors. Even on a GPU, a model makes some on the CPU, such as `torch.tensor(0.5)`.
    """
    devices: set[str] = set(re.findall(r'Device = prim::Constant\[value="(cpu|cuda[:\d]*)"', graph))
    return max(devices if saved_on == "cpu" else devices - {"cpu"}, default=None)


def load(file: str, device: str, calling: Calling) -> Any:
    module = jit("load")(file, map_location=device if calling.move_from else None)
    return taking_numbers(module.forward, module)  # C++ calls `forward` too. Calling the module would run its hooks.


def taking_numbers(call: Any, module: Any) -> Any:
    """Wraps a call to convert numbers to tensors wherever `forward` expects a tensor, as a traced one does."""
    wants_tensor = [str(argument.type) == "Tensor" for argument in module.forward.schema.arguments[1:]]
    return lambda *inputs: call(
        *(torch.as_tensor(value) if tensor else value for value, tensor in zip(inputs, wants_tensor, strict=False))
    )
