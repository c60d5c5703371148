"""Runs a shipped OpenVINO file without torch. `predict.py` holds the source of `open_model`."""

from collections.abc import Callable
from typing import Any

from vitbench.formats.openvino.compiling import compiled_with_threads, exact_settings, read_graph
from vitbench.formats.openvino.worker import name_of


def open_model(file: str, device: str, threads: int, tf32: bool) -> Callable[[Any], dict[str, Any]]:
    """Returns a function from a batch of images to the outputs by name."""
    graph = read_graph(file)
    model = compiled_with_threads(graph, exact_settings(graph), threads)
    names = [name_of(port) for port in graph.outputs]
    return lambda batch: dict(zip(names, model.create_infer_request().infer([batch]).to_tuple(), strict=True))
