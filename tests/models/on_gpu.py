"""Models for the simulated GPU."""

import ctypes
import os

import torch

from tiny import ViT


class Remembers(ViT):
    """Scripted, it skips the work when it is given the same tensor again. So a capture records none of that work."""

    def __init__(self):
        super().__init__(depth=1)
        self.seen, self.kept = torch.zeros(1), torch.zeros(1)

    def forward(self, x):
        if torch.jit.is_scripting():
            if x is not self.seen:
                self.seen, self.kept = x, self.tokens(x)
            return self.head(self.kept.mean(1))
        return self.head(self.tokens(x).mean(1))


class Hungry(ViT):
    """One of its activations takes over 1 MiB, for which torch's allocator asks the card for 20."""

    def __init__(self):
        super().__init__(depth=1)

    def forward(self, x):
        tokens = self.tokens(x)
        many = tokens[..., :2].repeat(1, 48, 1)
        return self.head(tokens.mean(1)) + (many @ many.mT).amax(2)[:, :10]


def torchvision_vit():
    from torchvision.models import VisionTransformer

    model = VisionTransformer(32, 8, num_layers=1, num_heads=2, hidden_dim=32, mlp_dim=64, num_classes=10)
    torch.nn.init.normal_(model.heads.head.weight)
    return model


class FillsTheCard(ViT):
    """Under FAIL=1, it fails as cuDNN does when it gets no workspace."""

    def __init__(self):
        super().__init__(depth=0)

    def forward(self, x):
        if os.environ.get("FAIL"):
            self.fail(x)
        return self.head(self.tokens(x).mean(1))

    def fail(self, x):
        self.kept = x.new_empty(torch.cuda.mem_get_info(x.device)[0] - (4 << 20), dtype=torch.uint8)
        raise RuntimeError("FIND was unable to find an engine to execute this computation")


class Asserts(FillsTheCard):
    """Under FAIL=1, a kernel's assertion fails, and cuBLAS is the first to notice."""

    def fail(self, x):
        ctypes.CDLL(None).simulate_device_assert()
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")


class Indexes(ViT):
    """A larger image runs off its table of positions, and a tie can pick a column that is not there."""

    def __init__(self):
        super().__init__(depth=0)

    def forward(self, x):
        patches = self.embed(x).flatten(2).transpose(1, 2)
        tokens = patches + self.position[0].index_select(0, torch.arange(patches.shape[1], device=x.device))
        pooled = tokens.mean(1)
        first_of_two_equals = pooled[:, :1].expand(-1, 2).argmax(1)
        return self.head(pooled).gather(1, first_of_two_equals[:, None] * 100) + self.head(pooled)


class FailsOnAFullCard(FillsTheCard):
    """At a batch that its file declares, it fails as cuDNN does when it gets no workspace."""

    def forward(self, x):
        if x.is_cuda and len(x) == 3:
            self.fail(x)
        return self.head(self.tokens(x).mean(1))
