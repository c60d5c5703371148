"""Draws reproducible weights under which every layer affects the output.

Default weights hide faults: torchvision's ViT returns zeros, and LayerScale mutes whole blocks. These are drawn
with numpy and keyed by name, so they are the same in every torch release.
"""

import math
import re
import zlib
from typing import Any

import numpy as np
import torch

_TEMPERATURE = re.compile(r"logit_scale|temperature")
_TABLE = re.compile(r"token|pos_?emb|position|pos_embed|table|attention_bias|rel_pos(?!\.mlp)|latent$|queries$")


def seed_weights(module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
    layers = dict(module.named_modules())
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if parameter.is_floating_point() and parameter.numel():
                parameter.copy_(_draw(name, parameter, layers[name.rpartition(".")[0]]))
        _calibrate_batch_norms(module, inputs)
    # This drops what a model cached at its first call in eval mode.
    module.train()
    module.eval()


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng([0, zlib.crc32(name.encode())])


def _normal(name: str, like: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(_generator(name).standard_normal(like.numel(), dtype=np.float32)).view(like.shape)


def _uniform(name: str, like: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return torch.from_numpy(_generator(name).uniform(low, high, like.numel())).view(like.shape)


def _draw(name: str, default: torch.Tensor, layer: torch.nn.Module) -> torch.Tensor:
    """Draws a parameter at a scale that suits its role: temperature, embedding, bias, gain or weight matrix."""
    leaf = name.rpartition(".")[2]
    if default.numel() == 1 or _TEMPERATURE.search(leaf):
        return default + 0.1 * _normal(name, default)
    if _TABLE.search(leaf) or isinstance(layer, torch.nn.Embedding):
        return 0.5 * _normal(name, default)
    if "bias" in leaf:
        return 0.1 * _normal(name, default)
    if default.squeeze().dim() == 1 and not isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
        low, high = (0.1, 0.3) if default.abs().mean() < 0.5 else (0.5, 1.5)
        return _uniform(name, default, low, high)
    return _normal(name, default) / math.sqrt(default[0].numel())


def _calibrate_batch_norms(module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
    """Sets running statistics near those of one forward pass, which keeps activations in range.

    With any larger variance, each layer would shrink the image's share against the biases, until none was left.
    """

    def calibrate(layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        if (name := waiting.pop(layer, None)) is not None:
            # A power of two is the same on machines that round the forward pass differently.
            variance = 2.0 ** round(math.log2(float(arguments[0].square().mean()) + 1e-12))
            layer.running_var.copy_(variance * _uniform(f"{name}.running_var", layer.running_var, 0.5, 1.5))
            layer.running_mean.copy_(0.1 * math.sqrt(variance) * _normal(f"{name}.running_mean", layer.running_mean))

    waiting = {layer: name for name, layer in module.named_modules() if getattr(layer, "running_var", None) is not None}
    if waiting:
        hooks = [layer.register_forward_pre_hook(calibrate) for layer in waiting]
        module(*map(_extreme_variants, inputs))
        for hook in hooks:
            hook.remove()


def _extreme_variants(images: torch.Tensor) -> torch.Tensor:
    """Returns the images at the probes' extreme scales and shifts. Past its calibration, LeViT turns chaotic."""
    return torch.cat([images * 2.5 + 1, images * 2.5 - 1, images * 0.4 + 1, images * 0.4 - 1])
