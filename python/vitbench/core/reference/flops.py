"""Counts the floating-point operations of one call."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from vitbench.worker.probes import EagerCall
from vitbench.worker.structure import Inputs, placed


def count(eager: EagerCall, inputs: Inputs) -> int | None:
    """Counts the FLOPs of matrix products and convolutions. Returns None if torch's counter cannot follow the model."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    # The counter counts torch's fused attention as zero FLOPs.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            eager.module.requires_grad_(False)(*placed(inputs, eager.device, eager.dtype))
    except Exception:
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return int(counter.get_total_flops()) or None
