"""A real ViT, small enough to export in a moment, that every route can take."""

import torch
from torch import nn
from torch.nn import functional as F

SIDE, PATCH, WIDTH, HEADS = 32, 8, 32, 2


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = HEADS
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(WIDTH, 2 * WIDTH)
        self.fc2 = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.fc2(F.gelu(self.fc1(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self, depth=2, classes=10):
        super().__init__()
        self.image_size = SIDE
        self.embed = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.position = nn.Parameter(torch.randn(1, (SIDE // PATCH) ** 2, WIDTH) * 0.5)
        self.blocks = nn.Sequential(*[Block() for _ in range(depth)])
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, classes)

    def tokens(self, x):
        return self.norm(self.blocks(self.embed(x).flatten(2).transpose(1, 2) + self.position))

    def forward(self, x):
        return self.head(self.tokens(x).mean(1))


def exported(x: torch.Tensor) -> bool:
    """Whether any exporter is at work. This is how a test plants a fault in the files and not in eager."""
    if torch.jit.is_scripting():
        return True
    else:  # noqa: RET505  TorchScript skips only the other branch of an `if`.
        return torch.jit.is_tracing() or isinstance(x, torch.fx.Proxy) or torch.compiler.is_exporting()


def vit(depth=2, classes=10):
    return ViT(depth, classes)
