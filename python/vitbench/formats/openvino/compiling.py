"""Compiles a graph for the CPU in the precision that its file asks for, and calls it with tensors."""

import queue
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import torch

from vitbench.records.errors import UsageError

PRECISION_NOTE = ["vitbench", "precision"]
"""The rt_info key under which a file records that it should run in less than float32."""
PRECISION = "INFERENCE_PRECISION_HINT"


def read_graph(file: str) -> Any:
    weights = Path(file).with_suffix(".bin")
    return openvino.Core().read_model(Path(file).read_bytes(), weights.read_bytes() if weights.exists() else b"")


def exact_settings(graph: Any) -> dict[str, str]:
    """Returns the settings that keep the file's precision. By default OpenVINO computes in bfloat16 where it can, and
    rounds the activations that meet compressed weights."""
    noted = graph.get_rt_info(PRECISION_NOTE).astype(str) if graph.has_rt_info(PRECISION_NOTE) else "f32"
    return {PRECISION: noted, "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def compiled(graph: Any, settings: Mapping[str, str]) -> Any:
    return compiled_with_threads(graph, settings, torch.get_num_threads())


def compiled_with_threads(graph: Any, settings: Mapping[str, str], threads: int) -> Any:
    """Compiles a graph for the CPU, without pinning its threads to cores."""
    threading = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(graph, "CPU", {**threading, **settings})
    if settings.get(PRECISION) == "bf16" and model.get_property(PRECISION) != openvino.Type.bf16:
        raise UsageError("The file computes in bfloat16, which this CPU lacks. Run it on a CPU that has it.")
    return model


def graph_caller(model: Any) -> Callable[[Sequence[Any]], list[torch.Tensor]]:
    """Returns a function from input values to outputs. Concurrent calls each take their own inference request."""
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    dtypes = [port.get_element_type().to_dtype() for port in model.inputs]

    def call(values: Sequence[Any]) -> list[torch.Tensor]:
        arrays = [as_array(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]
        try:
            request = idle.get_nowait()
        except queue.Empty:
            request = model.create_infer_request()
        request.infer(arrays, share_inputs=True, share_outputs=True)
        outputs = [torch.from_numpy(tensor.data.copy()) for tensor in request.output_tensors]
        idle.put(request)
        return outputs

    return call


def as_array(value: Any, dtype: Any) -> np.ndarray:
    """Converts a tensor or a number to a contiguous array. A traced file takes the model's numbers as tensors."""
    return np.asarray(value.numpy(force=True) if isinstance(value, torch.Tensor) else np.array(value, dtype), order="C")
