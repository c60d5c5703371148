"""fx: a pickled GraphModule, or a saved ExportedProgram."""

import operator
import pickle
import zipfile
from typing import Any

import torch

from vitbench.worker.formats import program
from vitbench.worker.formats.exportable import Exportable


def symbolically_traced(model: Exportable) -> Any:
    """With the model at its root. Every layer would pay for a lookup in the wrapper, which eager does not."""
    traced, parts = torch.fx.symbolic_trace(model.with_tuple_outputs()), {}
    nodes = [node for node in traced.graph.nodes if node.op in ("call_module", "get_attr")]
    inner = {node.target.split(".")[1] for node in nodes if node.target.startswith("model.")}
    # One of its names is taken, or the whole model is one of torch's layers.
    if any(hasattr(traced, name) for name in inner - {"model"}) or any(node.target == "model" for node in nodes):
        return traced
    for node in nodes:
        part, node.target = operator.attrgetter(node.target)(traced), node.target.removeprefix("model.")
        parts[node.target] = part
    rooted = torch.fx.GraphModule(parts, traced.graph)
    rooted.training = False
    return rooted


def symbolic_trace(model: Exportable, file: str) -> None:
    traced = symbolically_traced(model)
    model.reset()
    torch.save(traced, file)


def export(model: Exportable, file: str) -> None:
    torch.export.save(program.export(model), file)


def draft_export(model: Exportable, file: str) -> None:
    torch.export.save(program.draft_export(model), file)


def pickled(model: Exportable, file: str) -> None:
    """A GraphModule of torch's own operators, which loads without the model's library."""
    torch.save(program.plain_graph_module(program.export(model)), file)


def load(file: str, device: str) -> Any:
    if not zipfile.is_zipfile(file):
        with open(file, "rb") as stream:
            return pickle.load(stream).to(device)
    with zipfile.ZipFile(file) as archive, open(file, "rb") as stream:
        if any(name.partition("/")[2] == "data.pkl" for name in archive.namelist()):
            return torch.load(stream, weights_only=False, map_location=device)
        return torch.export.load(stream).module()


ROUTES = {"symbolic_trace": symbolic_trace, "export": export, "draft_export": draft_export, "pickle": pickled}
