"""Models whose exports are slower than eager, or wrong in one module, by design."""

import timm
import torch
from torch import nn
from torch.nn import functional as F

from tiny import exported


class Slowed(nn.Module):
    """Blocks that take nearly all of the time. Its exports run `extra` more, and throw the result away."""

    def __init__(self, blocks=10, extra=0):
        super().__init__()
        self.extra, self.image_size = extra, 64
        self.embed = nn.Conv2d(3, 64, 8, 8)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(64, 2, 512, batch_first=True) for _ in range(blocks))

    def forward(self, x):
        x = self.embed(x).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x)
        if exported(x):
            for block in self.blocks[: self.extra]:
                block(x)
        return x.mean(1)


class Repeated(nn.Module):
    """The same with one layer, whose fx code is eager's own. `Slowed`'s own lookups cost its fx file about 2%."""

    def __init__(self, blocks=25, extra=0):
        super().__init__()
        self.blocks, self.extra, self.image_size = blocks, extra, 64
        self.layer = nn.Linear(256, 256)
        nn.init.orthogonal_(self.layer.weight)

    def forward(self, x):
        x = x.flatten(1).repeat(1, 4).unflatten(1, (-1, 256))
        for _ in range(self.blocks):
            x = self.layer(x)
        for _ in range(self.extra if exported(x) else 0):
            self.layer(x)
        return x[:, 0]


class Empty(nn.Module):
    def forward(self, x):
        return x


class Faulty(nn.Module):
    """Stands in for one module, and spoils its result in the exports."""

    def __init__(self, inner, fault):
        super().__init__()
        self.inner, self.fault = inner, fault

    def forward(self, x: torch.Tensor, attn_mask: torch.Tensor | None = None, is_causal: bool = False):
        if exported(x) and self.fault == "input scaled":
            x = x * 1.001
        y = self.inner(x)
        if exported(x):
            if self.fault == "scaled":
                y = y * 1.001
            elif self.fault == "shifted":
                y = y + 1e-3
            elif self.fault == "rounded":
                y = y.to(torch.bfloat16).to(torch.float32)
            elif self.fault == "clipped":
                y = y.clamp(-1, 1)
            elif self.fault == "tokens rolled":
                y = y.roll(1, 1)
            elif self.fault == "tanh gelu":
                y = F.gelu(x, approximate="tanh")
            elif self.fault == "skipped":
                y = x
        return y


def with_fault(module, fault):
    """A whole ViT-Tiny, of depth 12."""
    model = timm.create_model("vit_tiny_patch16_224")
    model.set_submodule(module, Faulty(model.get_submodule(module), fault))
    return model
