"""Runs a shipped ONNX file without torch. `predict.py` holds the source of `open_model`."""

from collections.abc import Callable
from typing import Any

import onnxruntime

from vitbench.formats.onnx.graph import read_model


def open_model(file: str, device: str, threads: int, tf32: bool) -> Callable[[Any], dict[str, Any]]:
    """Returns a function from a batch of images to the outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    settings = {} if device == "cpu" else {"device_id": device.partition(":")[2] or 0, "use_tf32": int(tf32)}
    session = onnxruntime.InferenceSession(file, options, providers=[(provider, settings)])
    if provider not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime cannot use {device} here, where the file was checked.")
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(None, {session.get_inputs()[0].name: batch}), strict=True))


def tensor_names(file: str) -> tuple[list[str], list[str]]:
    """Returns the names of the file's inputs and of its outputs."""
    graph = read_model(file).graph
    weights = {weight.name for weight in graph.initializer}
    return [value.name for value in graph.input if value.name not in weights], [value.name for value in graph.output]
