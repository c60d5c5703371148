"""Fits a model's classifier to a checkpoint: other classes, or no head at all."""

import re
from collections.abc import Collection, Mapping

import torch

_IN_A_HEAD = re.compile(r"^fc$|(^|\.)(\w+_)?(heads?|head_dist|classifier)(\.|$)")


def fit_classes(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
    """Gives the classifier, and any twin of it, the number of classes that the weights have."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, torch.nn.Linear)]
    classes = layers[-1][1].out_features if layers else None
    for name, layer in layers:
        weight = tensors.get(f"{name}.weight" if name else "weight")
        if weight is None or layer.out_features != classes or weight.shape == layer.weight.shape:
            continue
        if weight.shape[1:] == layer.weight.shape[1:]:
            layer.out_features = len(weight)
            layer.weight = torch.nn.Parameter(layer.weight.new_zeros(weight.shape))
            if layer.bias is not None:
                layer.bias = torch.nn.Parameter(layer.bias.new_zeros(len(weight)))


def drop_absent(module: torch.nn.Module, names: Collection[str]) -> list[str]:
    """Removes the head layers that have no weights in `names`, like timm's `num_classes=0`, and returns their names."""
    supplied = {id(value) for name, value in module.state_dict(keep_vars=True).items() if name in names}
    # A head under other names is a mismatch, and not a missing head.
    has_other_head = any(_IN_A_HEAD.search(name) for name in set(names) - set(module.state_dict()))
    absent = [
        name
        for name, layer in module.named_modules()
        if _IN_A_HEAD.search(name) and not list(layer.children())
        if (weights := set(map(id, layer.parameters()))) and not weights & supplied
    ]
    linear = [name for name, layer in module.named_modules() if isinstance(layer, torch.nn.Linear)]
    if has_other_head or not linear or linear[-1] not in absent:
        return []
    for name in absent:
        module.set_submodule(name, torch.nn.Identity().train(module.training))
    return absent
