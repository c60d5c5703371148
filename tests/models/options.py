"""Models that show whether an option, or a second try, has reached them."""

import itertools
import os
import signal
from pathlib import Path

import torch

from tiny import ViT, exported

_CALLS = itertools.count(1)


class WrongOnFlatImages(ViT):
    """No drawn probe is of one colour."""

    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        is_flat = (x[:, 0].amax((1, 2)) == x[:, 0].amin((1, 2))) & (x[:, 0, 0, 0] > x[:, 1, 0, 0] + 3)
        return logits + is_flat[:, None] if exported(x) else logits


class Starved(ViT):
    """While the file `starve` is there, a process's fifth call ends it, as the kernel would for memory."""

    def forward(self, x):
        if next(_CALLS) == 5 and os.path.exists("starve"):
            os.remove("starve")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


def tells_of_autotuning():
    from torch._inductor import config

    def tell(_graph):
        Path("max_autotune").write_text(str(config.max_autotune))

    config.post_grad_custom_post_pass = tell
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8), torch.nn.Flatten(), torch.nn.Linear(64, 10))
