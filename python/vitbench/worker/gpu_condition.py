"""What a GPU says of itself after a job has failed. cpp/core/device.cpp asks the same for a launch."""

import sys


def gpu_condition(device: str) -> dict[str, object] | None:
    """The error with which it now fails every call, or else how full it is. None for a job that used no GPU."""
    torch = sys.modules.get("torch")
    if device == "cpu" or torch is None or not torch.cuda.is_initialized():
        return None
    try:
        torch.cuda.synchronize(device)
        free_bytes, total_bytes = torch.cuda.mem_get_info(torch.device(device).index)
    except RuntimeError as error:
        return {"error": str(error)}
    return {"free_bytes": free_bytes, "total_bytes": total_bytes}
