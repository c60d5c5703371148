"""Detects quantisation or autocast in torch's files. A cast to a narrow dtype and back counts as neither."""

import re
from collections import Counter
from collections.abc import Iterable

from vitbench.records.limits import MIN_QUANTISED_SHARE

HALVES = ("float16", "bfloat16")
MATRIX_PRODUCT = re.compile(r"(linear|addmm|mm|bmm|baddbmm|matmul|einsum|_?convolution|conv[123]d)")
_QUANTISED = re.compile(
    r"\b(_?quantized(_decomposed)?|torchao)(::|\.)|quantize_per_|_int_mm|_scaled_mm|_weight_int[48]pack_mm|"
    r"\b_?q(linear|conv)\w*|\b_?linear_dynamic_fp16|wrapped_fbgemm|fbgemm_linear"
)


def of_operators(code: str) -> str | None:
    return "quantised operators" if _QUANTISED.search(code) else None


def of_weights(weights: Iterable[tuple[str, int]]) -> str | None:
    """Describes the weights if enough are quantised. Takes the dtype and numel of each tensor of 2 or more dims."""
    values: Counter[str] = Counter()
    for dtype, count in weights:
        values[dtype.removeprefix("torch.")] += count
    for dtype, count in values.most_common():
        if (
            re.fullmatch(r"q?u?int[1-8](x\d)?|float[48]_\w+", dtype)
            and count >= MIN_QUANTISED_SHARE * values.total() > 0
        ):
            return f"{dtype} weights"
    return None


def autocast(dtype: object) -> str:
    return f"matrix products in {str(dtype).removeprefix('torch.')}, as autocast makes them"
