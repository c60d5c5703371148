"""TorchScript: its routes. The C++ runner loads it."""

from typing import Any

import torch

from vitbench.worker import compat, taps
from vitbench.worker.formats import fx, program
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


def load(file: str, device: str) -> Any:
    """For the profiler. A trace takes its numbers as tensors."""
    module = compat.jit("load")(file)
    wants_tensor = [str(each.type) == "Tensor" for each in module.forward.schema.arguments[1:]]
    return lambda *inputs: module(
        *(torch.as_tensor(value) if tensor else value for value, tensor in zip(inputs, wants_tensor, strict=False))
    )


ROUTES = {"script": script, "trace": trace, "fx": script_graph_module}
