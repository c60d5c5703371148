"""ONNX Runtime's dynamic quantisation: int8 weights, and activations that are scaled anew in each call."""

import shutil
from collections.abc import Sequence
from typing import Any

from vitbench.records.errors import UsageError

QUANTISED_OPERATORS = ("MatMul", "Gemm")
"""Only these are quantised. A ViT spends little time in others, and its first convolution sees the raw pixels."""
FULL_INT8_CPU_FEATURES = ("avx512_vnni", "avx_vnni", "aarch64")
"""Without one of these CPU features, products of eight-bit weights are summed in sixteen bits, and overflow."""


def require_float32(model: Any) -> None:
    import onnx

    narrow = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    if any(weight.data_type in narrow for weight in model.graph.initializer):
        raise UsageError("ONNX's int8 starts from float32 weights. Give --precision float32.")


def save_quantised(model: Any, file: str, bits: int = 7, spared: Sequence[str] = ()) -> None:
    """Quantises and saves a model, except for the nodes named in `spared`. Seven bits are safe on any CPU."""
    from onnxruntime.quantization import quantize_dynamic

    require_float32(model)
    del model.graph.value_info[:]  # The quantiser transposes weights, and then fails on their stated shapes.
    quantize_dynamic(
        model,
        file,
        list(QUANTISED_OPERATORS),
        per_channel=True,
        reduce_range=bits < 8,
        nodes_to_exclude=[*spared, *(f"{name}_MatMul" for name in spared)],  # A Gemm becomes NAME_MatMul.
        use_external_data_format=True,
    )
    shutil.copymode(file, f"{file}.data")  # onnx lets only their owner read the weights.
