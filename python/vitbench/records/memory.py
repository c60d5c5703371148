"""The signs of running out of memory, which the host and the workers share."""

from collections.abc import Mapping
from typing import Any

OUT_OF_MEMORY = (
    r"out of memory|MemoryError|bad_alloc|[Cc]an(no|')t allocate memory|Killed signal terminated|"
    r"CU[A-Z_]+_ALLOC(ATION)?_FAILED|CUDA_ERROR_OUT_OF_MEMORY|NVRTC_ERROR_OUT_OF_MEMORY|virtual memory exhausted|"
    r"[Ff]ailed to allocate memory|"
    # Under MIG, torch's allocator trips over NVML while it words its own message.
    r"NVML_SUCCESS == .*CUDACachingAllocator"
)
LIBRARY_CANNOT_START = (
    r"CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_NOT_INITIALIZED|when calling `cu(blas|blasLt|solverDn|sparse)Create\("
)
"""A CUDA library's first call allocates, and this is how it says that it could not."""
_FULL_GPU_BYTES, _FULL_GPU_SHARE = 1 << 30, 0.05


def is_full(gpu: Mapping[str, Any]) -> bool:
    """Whether a GPU has so little room that any failure on it may be for lack of memory."""
    return "free_bytes" in gpu and gpu["free_bytes"] <= min(_FULL_GPU_BYTES, _FULL_GPU_SHARE * gpu["total_bytes"])
