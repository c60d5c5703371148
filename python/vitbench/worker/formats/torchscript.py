"""TorchScript: its routes. The C++ runner loads it."""

import dataclasses
import re
from typing import Any

import torch

from vitbench.records.foreign import PLAINLY, Calling, FileFacts
from vitbench.worker import compat, taps
from vitbench.worker.formats import fx, program, tensor_facts
from vitbench.worker.formats.exportable import Exportable


class Exported(torch.nn.Module):
    """Holds a scripted model. Its `forward` is defined once the model's signature is known."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.training = False


def script(model: Exportable, file: str) -> None:
    if model.taps:
        scripted, tapped = taps.script_exposed(model.module, model.taps)
        scripted = returning(f"({model.as_tuples or 'out'}, {tapped})", scripted, len(model.example))
    elif model.as_tuples is None:
        scripted = compat.jit("script")(model.module)
    else:
        scripted = returning(model.as_tuples, compat.jit("script")(model.module), len(model.example))
    compat.jit("save")(scripted, file)


def returning(expression: str, scripted: Any, arguments: int) -> Any:
    """Wraps a scripted model so that it returns an expression of its result, `out`."""
    parameters = scripted.forward.schema.arguments[1 : 1 + arguments]
    names = [f"input{index}" for index in range(len(parameters))]
    typed = ", ".join(f"{name}: {p.type.annotation_str}" for name, p in zip(names, parameters, strict=True))
    wrapper = compat.jit("script")(Exported(scripted))
    wrapper.define(f"def forward(self, {typed}):\n    out = self.model({', '.join(names)})\n    return {expression}\n")
    return wrapper


def trace(model: Exportable, file: str) -> None:
    example = tuple(torch.tensor(value) if isinstance(value, int | float) else value for value in model.example)
    # The probes do the work of the trace's own check, and a wrong answer must not look like a failed export.
    traced = compat.jit("trace")(model.with_tuple_outputs(), example, check_trace=False)
    model.reset()
    compat.jit("save")(traced, file)


def script_graph_module(model: Exportable, file: str) -> None:
    try:
        scripted = compat.jit("script")(fx.symbolically_traced(model))
    except Exception:
        scripted = compat.jit("script")(program.plain_graph_module(program.export(model)))
    compat.jit("save")(scripted, file)


def inspect(file: str, facts: FileFacts) -> FileFacts:
    module = compat.jit("load")(file, map_location="cpu")
    graph, parameters = module.inlined_graph, module.forward.schema.arguments[1:]
    # Freezing turns the weights into constants.
    constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant") if _holds_tensor(node)]
    return dataclasses.replace(
        facts,
        precision=tensor_facts.main_precision([*module.parameters()] or constants),
        device=_device_in_code(str(graph), facts.saved_on),
        arguments=(sum(not each.has_default_value() for each in parameters), len(parameters)),
        weight_names=tuple(name for name, _ in module.named_parameters()),
    )


def _holds_tensor(constant: Any) -> bool:
    return bool(constant.output().type().kind() == "TensorType" and constant.hasAttribute("value"))


def _device_in_code(graph: str, saved_on: str | None) -> str | None:
    """A trace keeps the device of each tensor that the model made, and loading does not move those.

    On a GPU, too, a model makes some tensors on the CPU, such as `torch.tensor(0.5)`.
    """
    named: set[str] = set(re.findall(r'Device = prim::Constant\[value="(cpu|cuda[:\d]*)"', graph))
    return max(named if saved_on == "cpu" else named - {"cpu"}, default=None)


def load(file: str, device: str, calling: Calling = PLAINLY) -> Any:
    """For looking into it: its verdict comes from C++. A trace takes its numbers as tensors."""
    module = compat.jit("load")(file, map_location=device if calling.move_from else None)
    wants_tensor = [str(each.type) == "Tensor" for each in module.forward.schema.arguments[1:]]
    return lambda *inputs: module(
        *(torch.as_tensor(value) if tensor else value for value, tensor in zip(inputs, wants_tensor, strict=False))
    )


ROUTES = {"script": script, "trace": trace, "fx": script_graph_module}
