"""Builds the findings about a latency on a GPU. None of them changes a verdict."""

from collections.abc import Iterator

from vitbench.records.errors import Failure
from vitbench.records.finding import Finding, Kind
from vitbench.records.result import Latency

HOST_BOUND_SHARE = 0.9


def findings(latency: Latency) -> Iterator[Finding]:
    """Reports throttling, a shared GPU or a host-bound call. Messages omit case figures, so each is shown once."""
    readings = [gpu for launch in latency.launches for gpu in (launch.gpu_before, launch.gpu_after) if gpu]
    if slowdowns := sorted({slowdown for reading in readings for slowdown in reading.slowdowns or ()}):
        yield Finding(
            Kind.THROTTLED,
            f"The GPU's clocks were held down by {' and '.join(slowdowns)}, so the latency is not the card's best.",
            "Check its cooling and its power supply, and run again.",
        )
    if others := max((reading.other_processes or 0 for reading in readings), default=0):
        yield Finding(
            Kind.SHARED_GPU,
            f"{others} other process{'es' if others > 1 else ''} used the GPU while it was timed.",
            "`nvidia-smi` lists them. End them, or name a free card with --device cuda:N.",
        )
    if latency.enqueue_us and latency.median_us and latency.enqueue_us >= HOST_BOUND_SHARE * latency.median_us:
        graph = "" if latency.graph_gain else "replay it as a CUDA graph (--cuda-graphs measures what that gains), or "
        yield Finding(
            Kind.HOST_BOUND,
            f"Handing work to the GPU takes over {HOST_BOUND_SHARE:.0%} of each call, so the CPU sets the latency.",
            f"To speed it up, {graph}use a larger batch. "
            "A call that waits for the GPU, as .item() does, looks the same.",
        )


def not_captured(failure: Failure, is_eager: bool) -> Finding:
    compared = "Every speedup beside it is" if is_eager else "Its speedup is"
    return Finding(
        Kind.NOT_CAPTURED,
        f"It cannot be replayed as a CUDA graph: {failure}\n{compared} that of plain calls. "
        "The latency of any case that was captured is still its graph's.",
        "A graph cannot wait for the GPU or copy from the CPU. Look for .item(), a branch on a tensor, "
        "or a tensor that forward makes on the CPU.",
    )
