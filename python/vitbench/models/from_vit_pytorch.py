"""Builds `vit-pytorch:NAME`. The library has no named sizes, so each model gets those of its README."""

import functools
from typing import Any

import torch

from vitbench.models.built import BuildRequest, Built, as_size, library, library_fault
from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.words import Weights

_DEFAULTS = {
    "image_size": 256,
    "patch_size": 32,
    "num_classes": 1000,
    "dim": 1024,
    "depth": 6,
    "heads": 16,
    "mlp_dim": 2048,
}
_CLASSES = {
    "navit": ("na_vit", "NaViT", {}),
    "vit": ("vit", "ViT", {}),
    "simple_vit": ("simple_vit", "SimpleViT", {}),
    "deepvit": ("deepvit", "DeepViT", {}),
    "cait": ("cait", "CaiT", {"cls_depth": 2}),
}
# Five images in three groups: the height and width of each, as divisors of the model's size.
_NAVIT_GROUPS = (((1, 1), (2, 2)), ((2, 1), (1, 2)), ((4, 1),))


def build(request: BuildRequest) -> Built:
    name = request.model.name
    if name not in _CLASSES:
        raise UsageError(
            f"vit-pytorch has no model {name!r}.{suggestion(name, _CLASSES)} It has {', '.join(_CLASSES)}."
        )
    if request.model.pretrained:
        raise UsageError("vit-pytorch publishes no weights. Drop --pretrained, or give --weights FILE.")
    with library_fault(request):
        module, size, inputs = vit_pytorch_model(name, request.size, request.kwargs)
    return Built(module, Weights.SEEDED, size, inputs)


def vit_pytorch_model(name: str, size: Size | None, overrides: dict[str, Any]) -> tuple[Any, Size | None, Any]:
    """Returns the model, its image size, and a function that draws its arguments (None for a batch of images)."""
    module_name, class_name, extra = _CLASSES[name]
    model_class = getattr(library(f"vit_pytorch.{module_name}", "vit-pytorch"), class_name)
    kwargs: dict[str, Any] = {**_DEFAULTS, **extra}
    if size is not None and name != "navit":
        kwargs["image_size"] = size[0] if size[0] == size[1] else size
    kwargs.update(overrides)
    full_size = as_size(kwargs["image_size"])
    inputs = functools.partial(navit_inputs, full_size, kwargs["patch_size"]) if name == "navit" else None
    return model_class(**kwargs), full_size, inputs


def navit_inputs(full_size: Any, patch: int, _batch: int, _size: Size) -> tuple[list[list[torch.Tensor]]]:
    def side(whole: int, divisor: int) -> int:
        return max(1, whole // divisor // patch) * patch

    return (
        [[torch.randn(3, side(full_size[0], h), side(full_size[1], w)) for h, w in group] for group in _NAVIT_GROUPS],
    )
