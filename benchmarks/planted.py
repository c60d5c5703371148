"""Models whose exports are slower than eager, or wrong in one module, by design."""

import copy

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


def whole_vit():
    """ViT-Tiny as a graph, so that a copy of it runs the very code that eager runs."""
    return torch.fx.symbolic_trace(timm.create_model("vit_tiny_patch16_224").eval())


def _slowed(model, folder, repeated):
    """Calls the layers of one module a second time, and throws the result away."""
    model = copy.deepcopy(model)
    inside = [
        node for node in model.graph.nodes if any(repeated(name) for name in node.meta.get("nn_module_stack", ()))
    ]
    copies = {}
    with model.graph.inserting_before(inside[-1].next):
        for node in inside:
            copies[node] = model.graph.node_copy(node, lambda given: copies.get(given, given))
    model.recompile()
    torch.save(model, file := folder / "model.pt")
    return file


def by_8_percent(model, example, folder):
    """One block more than the twelve."""
    return _slowed(model, folder, lambda name: name == "blocks.5")


def by_2_percent(model, example, folder):
    """One of the 48 large matrix products more."""
    return _slowed(model, folder, lambda name: name == "blocks.5.mlp.fc1")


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
