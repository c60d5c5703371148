"""Models with other sizes, several inputs, and outputs of every structure."""

import einops
import torch
from torch import nn
from torch.nn import functional as F

from tiny import PATCH, WIDTH, ViT


class AnySize(ViT):
    def forward(self, x):
        patches = self.embed(x)
        grid = F.interpolate(self.position.transpose(1, 2).unflatten(2, (4, 4)), size=patches.shape[2:])
        return self.head(self.blocks((patches + grid).flatten(2).transpose(1, 2)).mean(1))


class FixesItsSize(ViT):
    """Eager takes any size, and `int` makes an exporter keep the example's."""

    def forward(self, x):
        patches = self.embed(x)
        ramp = torch.ones_like(patches).cumsum(3) / int(patches.shape[3])
        return self.head(self.blocks((patches + ramp).flatten(2).transpose(1, 2)).mean(1))


class FixesItsBatch(ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1)).reshape(len(x), -1)


class Einops(ViT):
    def forward(self, x):
        patches = einops.rearrange(self.embed(x), "b c h w -> b (h w) c")
        return self.head(self.blocks(patches + self.position).mean(1))


class Labelled(ViT):
    def forward(self, x):
        tokens = self.tokens(x)
        return {"logits": self.head(tokens.mean(1)), "label": self.head(tokens.mean(1)).argmax(1)}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.vit, self.image_size, self.patch_size = ViT(depth=1), 32, PATCH

    def forward(self, x: torch.Tensor, extras: list[torch.Tensor], gain: float):
        tokens = self.vit.tokens(x) * gain + extras[0][:, None] + extras[1][:, None, None]
        logits = self.vit.head(tokens.mean(1))
        return {"logits": logits, "parts": [tokens, (logits.argmax(1), logits > 0)], "unused": None, "heads": 2}


def mixed():
    def inputs(batch, size):
        return torch.randn(batch, 3, *size), [torch.randn(batch, WIDTH), torch.randint(3, (batch,))], 0.5

    return Mixed(), inputs


def ignores_the_batch():
    return ViT(), lambda batch, size: (torch.randn(3, 3, 32, 32),)
