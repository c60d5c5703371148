"""Gets torch's compiler ready in a job's process."""

from pathlib import Path

import torch

from vitbench.formats.inductor import cache, cuda_toolkit


def prepare_compiler(compiler_cache: str, device: str) -> None:
    kind = torch.device(device).type
    cache.share(Path(compiler_cache), kind)
    if kind == "cuda":
        cuda_toolkit.prepare(Path(compiler_cache))
