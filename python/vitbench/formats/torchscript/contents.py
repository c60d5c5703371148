"""Looks inside TorchScript. A scripted or traced file calls its modules by name. A frozen one has only operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch.jit._fuser import optimized_execution

from vitbench.formats.torchscript.functions import jit
from vitbench.formats.torchscript.worker import taking_numbers
from vitbench.records.user_file import Calling
from vitbench.worker.inside import weights
from vitbench.worker.inside.opened import Label, Opened


def open_file(file: str, device: str, calling: Calling) -> Opened:
    module = jit("load")(file, map_location=device if calling.move_from else None)
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    # The C++ runner calls `forward` directly, without hooks, so do the same.
    call = _unoptimised(module.forward, module)
    return Opened(
        call,
        lambda in_model, _: weights.compare(weights.named_tensors(module), in_model),
        lambda label: _labelling(module, call, label),
        tuple(hook.name for hook in hooks),
        _unoptimised(module, module),
    )


def _unoptimised(call: Callable[..., Any], module: Any) -> Callable[..., Any]:
    """Wraps a call so that it runs without JIT optimisation, because a fused kernel would hide its operators."""

    def unoptimised(*inputs: Any) -> Any:
        with optimized_execution(False):
            return taking_numbers(call, module)(*inputs)

    return unoptimised


def _labelling(module: Any, call: Callable[..., Any], label: Label) -> Callable[..., Any]:
    """Returns a call that passes submodules' inputs and outputs to `label`. Python cannot hook scripted calls, so
    this inserts a custom operator before and after each."""
    for submodule in module.modules():
        for method in submodule._c._method_names():
            _report_calls(submodule._c._get_method(method).graph)

    def labelled(*inputs: Any) -> Any:
        # Modules of one type share their graph, so a graph knows only the last part of a name.
        path: list[str] = []

        def report(name: str, entering: bool, value: Any) -> None:
            if entering:
                path.append(name)
            label(".".join(path), entering, value)
            if not entering:
                path.pop()

        with torch.library._scoped_library("vitbench", "FRAGMENT") as library:
            library.impl("report", report, "CompositeExplicitAutograd")
            return call(*inputs)

    return labelled


# Without CONSERVATIVE, TorchScript would remove an operator that returns nothing.
_OPERATORS = torch.library.Library("vitbench", "FRAGMENT")
_OPERATORS.define("report(str name, bool entering, Any value) -> ()", alias_analysis="CONSERVATIVE")


def _report_calls(graph: Any) -> None:
    if graph.findAllNodes("vitbench::report"):
        return
    for node in graph.findAllNodes("prim::CallMethod"):
        owner, *arguments = node.inputs()
        if name := _path(owner):
            graph.setInsertPoint(node)
            packed = graph.insertNode(graph.create("prim::TupleConstruct", arguments, 1)).output()
            packed.setType(torch.TupleType([argument.type() for argument in arguments]))
            constants = [graph.insertConstant(value) for value in (name, True, False)]
            graph.insertNode(graph.create("vitbench::report", [constants[0], constants[1], packed], 0))
            graph.create("vitbench::report", [constants[0], constants[2], node.output()], 0).insertAfter(node)


def _path(value: Any) -> str:
    """Returns the dotted path of a submodule, relative to the graph's own module."""
    parts = []
    while value.node().kind() == "prim::GetAttr":
        parts.append(value.node().s("name"))
        value = value.node().input()
    return ".".join(reversed(parts))
