"""Looks inside fx files. A program records the modules around each node, and a GraphModule keeps torch's layers."""

import inspect
from collections.abc import Callable
from typing import Any

from vitbench.formats.fx import worker as fx
from vitbench.records.user_file import Calling
from vitbench.worker.inside import weights
from vitbench.worker.inside.opened import Label, Opened


def open_file(file: str, device: str, calling: Calling) -> Opened:
    call = fx.load(file, device, calling)
    module = inspect.unwrap(call)

    def labelling(label: Label) -> Any:
        _report_crossings(module, label)
        return call

    return Opened(call, lambda in_model, _: weights.compare(weights.named_tensors(module), in_model), labelling)


def _report_crossings(module: Any, label: Label) -> None:
    """Edits the graph to call `label` on each value that passes into or out of a module."""

    def report(name: str, entering: bool, value: Any) -> None:
        label(name, entering, value)

    graph = module.graph
    scopes = {node: _modules_around(node) for node in graph.nodes}
    for node, users in [(node, list(node.users)) for node in graph.nodes]:
        for user in users:
            crossed = [(name, False) for name in scopes[node] - scopes[user]]
            crossed += [(name, True) for name in scopes[user] - scopes[node]]
            with graph.inserting_before(user):
                for name, entering in crossed:
                    graph.call_function(report, (name, entering, node))
    module.recompile()


def _modules_around(node: Any) -> set[str]:
    if node.op == "call_module":
        return {node.target}
    if node.op in ("placeholder", "get_attr", "output"):
        return set()
    return {path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path}


def mark_modules(call: Any, mark: Callable[[str | None], None]) -> None:
    """Edits a loaded graph to call `mark` wherever the running module changes."""

    def marking(name: str | None) -> None:
        mark(name)

    module, running = inspect.unwrap(call), None
    for node in [node for node in module.graph.nodes if node.op.startswith("call_")]:
        if (name := max(_modules_around(node), key=len, default=None)) != running:
            with module.graph.inserting_before(node):
                module.graph.call_function(marking, (running := name,))
    module.recompile()
