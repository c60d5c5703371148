"""Makes a scripted model return what goes into and out of its modules."""

from collections.abc import Sequence
from typing import Any

import torch

from vitbench.formats.torchscript.functions import jit
from vitbench.records.job import Tap

_INPUT, _RESULT = "tapped_input", "tapped_result"


def script_exposed(model: torch.nn.Module, taps: Sequence[Tap]) -> tuple[Any, str]:
    """Scripts a model whose modules keep their latest argument and result, and gives an expression for the taps.

    Python cannot hook scripted calls, so this edits the graphs.
    """
    for module in model.modules():
        vars(module).update({_INPUT: torch.zeros(0), _RESULT: torch.zeros(0)})
    scripted = jit("script")(model)
    tapped = {tap.module for tap in taps}
    for name, module in scripted.named_modules():
        if name in tapped and module._c._has_method("forward"):  # A module that is never called has none.
            _keep_values(module.forward.graph)

    def expression_for(tap: Tap) -> str:
        path = "self.model"
        for name in tap.module.split("."):
            path = f"getattr({path}, {name!r})"
        return f"{path}.{_INPUT if tap.is_input else _RESULT}.flatten()[::{tap.stride}]"

    return scripted, "(" + "".join(f"{expression_for(tap)}, " for tap in taps) + ")"


def _keep_values(graph: Any) -> None:
    """Edits a `forward` graph to store copies of its first argument and its first result on the module."""
    if any(node.s("name") in (_INPUT, _RESULT) for node in graph.findAllNodes("prim::SetAttr")):
        return  # Modules of one type share their graph.
    owner, *arguments = graph.inputs()

    def keep(value: Any, name: str) -> None:
        if value.type().kind() == "TensorType":
            graph.insertNode(graph.create("prim::SetAttr", [owner, graph.insert("aten::clone", [value])], 0)).s_(
                "name", name
            )

    graph.setInsertPoint(next(iter(graph.nodes()), graph.return_node()))
    if arguments:
        keep(arguments[0], _INPUT)
    graph.setInsertPoint(graph.return_node())
    result = next(graph.outputs())
    if result.type().kind() == "TupleType" and (types := result.type().elements()):
        items = list(graph.insertNode(graph.create("prim::TupleUnpack", [result], len(types))).outputs())
        for item, item_type in zip(items, types, strict=True):
            item.setType(item_type)
        result = items[0]
    keep(result, _RESULT)
