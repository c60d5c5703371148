"""ONNX Runtime's dynamic quantisation: int8 weights, and activations that are scaled anew in each call."""

import shutil
from typing import Any

from vitbench.records.errors import UsageError


def save_quantised(model: Any, file: str) -> None:
    """Only matrix products. A ViT spends little time elsewhere, and its first convolution sees the raw pixels."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    narrow = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    if any(weight.data_type in narrow for weight in model.graph.initializer):
        raise UsageError("onnx:int8 starts from float32 weights. Give --precision float32.")
    del model.graph.value_info[:]  # The quantiser transposes weights, and then trips over their stated shapes.
    # Weights of seven bits: with eight, the sums overflow on a CPU that lacks VNNI, which the server's may.
    quantize_dynamic(
        model, file, ["MatMul", "Gemm"], per_channel=True, reduce_range=True, use_external_data_format=True
    )
    shutil.copymode(file, f"{file}.data")  # onnx lets only their owner read the weights.
