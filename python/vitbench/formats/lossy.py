"""What shows that one of torch's files is quantised or autocast. A cast there and back shows neither."""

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
    """From the dtype and the number of values of each tensor that has two dimensions or more."""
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
