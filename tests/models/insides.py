"""Models whose files are hard to look into, and models with hooks on their roots."""

import torch
from torch import nn
from torch.nn import functional as F

from tiny import PATCH, SIDE, WIDTH, Attention, ViT


class WithBatchNorm(ViT):
    def __init__(self):
        super().__init__(depth=1)
        self.embed = nn.Sequential(self.embed, nn.BatchNorm2d(WIDTH))
        self.embed[1].running_var.fill_(1.1)


class NormedAttention(Attention):
    def __init__(self):
        super().__init__()
        self.q_norm = nn.LayerNorm(WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.proj(F.scaled_dot_product_attention(self.q_norm(q), k, v))


class WithQueryNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_size, self.embed, self.attn = SIDE, nn.Conv2d(3, WIDTH, PATCH, PATCH), NormedAttention()

    def forward(self, x):
        return self.attn(self.embed(x).flatten(2).transpose(1, 2))


class Scaled(ViT):
    def __init__(self):
        super().__init__(depth=1)
        self.factor = 2.0

    def forward(self, x):
        return self.head(self.tokens(x).mean(1)) * self.factor


class LowRank(nn.Linear):
    """eval() folds its adapter into the weight, and train() takes it out."""

    def __init__(self):
        super().__init__(WIDTH, 3 * WIDTH)
        self.folded, self.up = False, nn.Parameter(torch.zeros(3 * WIDTH, WIDTH))

    def train(self, mode=True):
        if self.folded == mode:
            self.weight.data += (-1 if mode else 1) * self.up.data
            self.folded = not mode
        return super().train(mode)


class WithAdapter(ViT):
    def __init__(self):
        super().__init__(depth=1)
        self.blocks[0].attn.qkv = LowRank()


def halve(module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    return output / 2


def normalise(module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    return ((inputs[0] - 0.45) / 0.25,)


def look(module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    return output


def hooked(hook=halve):
    model = ViT(depth=1)
    model.register_forward_hook(hook)
    return model


def idly_hooked():
    return hooked(look)


def prehooked():
    model = ViT(depth=1)
    model.register_forward_pre_hook(normalise)
    return model
