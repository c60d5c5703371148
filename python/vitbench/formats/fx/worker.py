"""fx's routes and its loader."""

import dataclasses
import functools
import io
import operator
import pickle
import re
import zipfile
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from vitbench.formats.origins import forget_stack_traces
from vitbench.formats.program import lossy
from vitbench.formats.program.worker import (
    draft_program,
    exported_program,
    inspect_program,
    load_program,
    plain_graph_module,
)
from vitbench.records.user_file import Calling, FileFacts, Overhead
from vitbench.worker import tensor_facts
from vitbench.worker.exportable import Exportable
from vitbench.worker.inside.names import dotted_name, flat_name

_MAX_US_PER_LOOKUP = 3


def by_symbolic_trace(model: Exportable, file: str) -> None:
    traced = _flattened(torch.fx.symbolic_trace(model.with_tuple_outputs()))
    model.reset()
    torch.save(traced, file)


def _flattened(traced: Any) -> Any:
    """Returns a GraphModule with every layer and weight at its root, named like `blocks__0__attn__qkv`.

    A GraphModule's code looks each up from the root, and each step is a call of `Module.__getattr__`.
    """
    parts: dict[str, Any] = {}
    for node in traced.graph.nodes:
        if node.op in ("call_module", "get_attr"):
            part, name = operator.attrgetter(node.target)(traced), flat_name(node.target.removeprefix("model."))
            while hasattr(torch.fx.GraphModule, name) or name in vars(traced) or parts.get(name, part) is not part:
                name += "_"
            parts[name], node.target = part, name
    flat = torch.fx.GraphModule(parts, traced.graph)
    flat.training = False
    return flat


def _save(program: Any, file: str) -> None:
    """Saves a program without stack traces, and zeroes its example inputs, which may be a user's real image."""
    program.example_inputs = tree_map_only(torch.Tensor, torch.zeros_like, program.example_inputs)
    forget_stack_traces(program)
    torch.export.save(program, file)


def by_export(model: Exportable, file: str) -> None:
    _save(exported_program(model), file)


def by_draft_export(model: Exportable, file: str) -> None:
    _save(draft_program(model), file)


def by_pickle(model: Exportable, file: str) -> None:
    """Pickles a GraphModule of torch's own operators, which loads without the model's library."""
    torch.save(_flattened(plain_graph_module(exported_program(model))), file)


def _is_program(file: str) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return all(name.partition("/")[2] != "data.pkl" for name in archive.namelist())


def kept_inputs(file: str) -> list[torch.Tensor]:
    """Returns the example tensors stored in an exported program. A pickled GraphModule has none."""
    examples = torch.export.load(io.BytesIO(Path(file).read_bytes())).example_inputs if _is_program(file) else None
    return [leaf for leaf in tree_leaves(examples) if isinstance(leaf, torch.Tensor)]


def inspect(file: str, facts: FileFacts) -> FileFacts:
    if _is_program(file):
        return inspect_program(file, facts)
    module = _graph_module(file, "cpu", "cpu")
    parameters = signature(module.forward).parameters.values()
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    by_position = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    gpu = re.search(r"device\(type='cuda'(?:, index=(\d+))?\)", module.code)
    return dataclasses.replace(
        facts,
        precision=tensor_facts.main_precision(module.parameters()),
        device=None if gpu is None else ":".join(filter(None, ["cuda", gpu[1]])),
        arguments=(required, len(parameters)) if by_position else None,
        weight_names=tuple(dotted_name(name) for name, _ in module.named_parameters()),
        lossy=lossy.of_graph(module, [*module.parameters(), *module.buffers()]),
        overhead=_lookups_from_the_root(module.graph),
    )


def _lookups_from_the_root(graph: Any) -> Overhead | None:
    """Estimates the time that nested attribute lookups add to each call. Returns None if there are none."""
    targets = [node.target for node in graph.nodes if node.op in ("call_module", "get_attr")]
    if not (extra := sum(target.count(".") for target in targets)):
        return None
    advice = (
        f"Its code looks up every layer from the root, as in `self.{max(targets, key=lambda path: path.count('.'))}`: "
        f"{len(targets) + extra:,} lookups a call, where {len(targets):,} would do. "
        "Put each layer directly under the GraphModule, as `vitbench export --format fx` does."
    )
    return Overhead(extra * _MAX_US_PER_LOOKUP, advice)


def load(file: str, device: str, calling: Calling) -> Any:
    if _is_program(file):
        return load_program(file, device, calling)
    # Move only the tensors on the weights' device. A scalar that a GPU model kept on the CPU stays there.
    module = _graph_module(file, device, calling.move_from and {calling.move_from: device})
    if calling.most_arguments is None:
        return module
    return functools.wraps(module, (), ())(lambda *arguments: module(*arguments[: calling.most_arguments]))


def _graph_module(file: str, device: str, map_location: str | dict[str, str] | None) -> Any:
    with open(file, "rb") as stream:
        if not zipfile.is_zipfile(file):
            return pickle.load(stream).to(device)
        return torch.load(stream, weights_only=False, map_location=map_location)
