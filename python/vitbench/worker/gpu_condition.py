"""Reads the state of a GPU after a job has failed. cpp/core/device.cpp does the same for a launch."""

import sys


def gpu_condition(device: str) -> dict[str, object] | None:
    """Returns the error that the GPU now fails with, or else its free and total memory. None if no GPU was used."""
    torch = sys.modules.get("torch")
    if device == "cpu" or torch is None or not torch.cuda.is_initialized():
        return None
    try:
        torch.cuda.synchronize(device)
        free_bytes, total_bytes = torch.cuda.mem_get_info(torch.device(device).index)
    except RuntimeError as error:
        return {"error": str(error)}
    return {"free_bytes": free_bytes, "total_bytes": total_bytes}
