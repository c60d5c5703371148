"""Opens a file in ONNX Runtime, on the device that was asked for and on no other, and calls it with tensors."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import onnxruntime
import torch

from vitbench.records.errors import UsageError

_CPU_PROVIDER, _CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
# The runtime leaves arithmetic on shapes to the CPU on purpose. These operators are a model's real work.
_HEAVY_OPERATOR = re.compile(r"MatMul|Gemm|Conv|Attention|Einsum|Norm|Softmax|Gelu")
_NUMBER_DTYPES = {"float": "float32", "double": "float64"}


def open_session(file: str, device: torch.device, profile_prefix: str | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    if profile_prefix is not None:
        options.enable_profiling, options.profile_file_prefix = True, profile_prefix
    options.intra_op_num_threads, options.inter_op_num_threads = torch.get_num_threads(), 1
    # Its threads spin during a call, as they do by default. After one they sleep, and leave the cores to others.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device.type == "cpu":
        return onnxruntime.InferenceSession(file, options, providers=[_CPU_PROVIDER])
    if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise UsageError(
            f"This ONNX Runtime has no CUDA provider, and would run on the CPU in place of {device}. "
            "Run `pip uninstall onnxruntime` and `pip install onnxruntime-gpu`, or give --device cpu."
        )
    _require_dlpack()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {"device_id": device.index or 0, "use_tf32": int(torch.backends.cuda.matmul.allow_tf32)}
    session = onnxruntime.InferenceSession(file, options, providers=[(_CUDA_PROVIDER, settings)])
    session.disable_fallback()  # Otherwise a failed call would move the whole session to the CPU.
    refuse_the_cpu(session)
    return session


def session_in_memory(model: Any, folder: str = "", *, optimised: bool = True) -> Any:
    """Opens a CPU session for a graph that vitbench has edited. `folder` holds its external weights."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[_CPU_PROVIDER])


def refuse_the_cpu(session: Any) -> None:
    """Raises if ONNX Runtime silently fell back to the CPU, for the whole file or for a heavy operator."""
    if _CUDA_PROVIDER not in session.get_providers():
        raise UsageError(
            "ONNX Runtime could not start its CUDA provider, and fell back to the CPU. "
            "Install the onnxruntime-gpu that is built for this torch's CUDA and cuDNN, or give --device cpu."
        )
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == _CPU_PROVIDER)
    on_the_cpu = {node.op_type for part in parts for node in part.get_nodes()}
    if heavy := sorted(filter(_HEAVY_OPERATOR.search, on_the_cpu)):
        raise UsageError(
            f"ONNX Runtime would run {', '.join(heavy)} on the CPU, as its CUDA provider lacks that in this dtype. "
            "Use another precision, or give --device cpu."
        )


def _require_dlpack() -> None:
    if not hasattr(onnxruntime.OrtValue, "from_dlpack"):
        raise UsageError(
            f"ONNX Runtime {onnxruntime.__version__} cannot share tensors with torch on a GPU or in bfloat16. "
            "Upgrade it."
        )


def session_caller(session: Any, device: torch.device) -> Callable[[Sequence[Any]], list[Any]]:
    """Returns a function from the file's input values to its outputs. It does not copy contiguous tensors."""
    inputs, outputs = session.get_inputs(), session.get_outputs()

    def feeds(values: Sequence[Any]) -> dict[str, torch.Tensor]:
        return {arg.name: as_input(value, arg.type, device) for arg, value in zip(inputs, values, strict=True)}

    def through_numpy(values: Sequence[Any]) -> list[Any]:
        answers = session.run(None, {name: tensor.numpy(force=True) for name, tensor in feeds(values).items()})
        return [
            [*map(torch.from_numpy, item)] if isinstance(item, list) else torch.from_numpy(item) for item in answers
        ]

    def through_dlpack(values: Sequence[Any]) -> list[Any]:
        binding, tensors = session.io_binding(), {name: feed.contiguous() for name, feed in feeds(values).items()}
        if device.type == "cuda":
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("ONNX Runtime runs on a stream of its own, which torch's graphs do not capture.")
            torch.cuda.current_stream().synchronize()  # ONNX Runtime's stream does not wait for the inputs.
        for name, tensor in tensors.items():
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.from_dlpack(tensor.detach()))
        for output in outputs:
            binding.bind_output(output.name, device.type, device.index or 0)
        session.run_with_iobinding(binding)
        return [torch.from_dlpack(value) for value in binding.get_outputs()]

    if device.type == "cpu" and not any("bfloat16" in arg.type for arg in [*inputs, *outputs]):
        return through_numpy
    _require_dlpack()
    return through_dlpack


def as_input(value: Any, type_name: str, device: torch.device) -> torch.Tensor:
    """Converts a number to a tensor of the ONNX type, because a traced file takes the model's numbers as tensors."""
    if isinstance(value, torch.Tensor):
        return value
    dtype = type_name.removeprefix("tensor(").removesuffix(")")
    return torch.tensor(value, dtype=getattr(torch, _NUMBER_DTYPES.get(dtype, dtype)), device=device)
