"""Builds a model from its spec. One module a source."""

import dataclasses
import importlib
from itertools import chain
from pathlib import Path
from types import ModuleType

import torch

from vitbench.records.case import DEFAULT_SIZE, Reference, Source
from vitbench.records.errors import UsageError
from vitbench.records.job import StoredModel
from vitbench.records.manifest import WEIGHTS_FILE
from vitbench.records.words import Precision, Weights
from vitbench.worker import compat
from vitbench.worker.models import checkpoint, parts
from vitbench.worker.models.built import Built, Request, declared, seed_everything

SOURCES = {
    Source.TIMM: "from_timm",
    Source.TORCHVISION: "from_torchvision",
    Source.HF: "from_hf",
    Source.VIT_PYTORCH: "from_vit_pytorch",
    Source.FILE: "from_factory",
    Source.MODULE: "from_factory",
}
_SIZE_ATTRIBUTES = ("patch_embed.img_size", "image_size", "img_size", "config.image_size", "default_cfg.input_size")


def module_of(source: Source) -> ModuleType:
    return importlib.import_module(f"{__name__}.{SOURCES[source]}")


def construct(reference: Reference, *, with_weights: bool = True) -> Built:
    """The model on the CPU. It has not been called, for some models cache their weights at the first call."""
    model = reference.model
    request = Request(model, reference.size, reference.dynamic.size, model.pretrained and with_weights)
    seed_everything(0)
    built: Built = module_of(model.source).build(request)
    built.module.eval()
    if model.weights is not None and with_weights:
        checkpoint.load(built.module, model.weights, may_change_classes="num_classes" not in request.kwargs)
        built = dataclasses.replace(built, weights=Weights.FILE)
    return _narrowed(built, reference)


def _narrowed(built: Built, reference: Reference) -> Built:
    """To the part and the outputs that were asked for."""
    model = reference.model
    own_size = built.own_size or declared(built.module, *_SIZE_ATTRIBUTES)
    if model.submodule is not None:
        own_size = own_size or declared(parts.find_submodule(built.module, model.submodule), *_SIZE_ATTRIBUTES)
        built = parts.with_submodule(built, model.submodule, reference.size or own_size or DEFAULT_SIZE)
    if model.outputs:
        parts.keep_outputs(built, model.outputs)
    return dataclasses.replace(built, own_size=own_size)


def dtype_of(precision: Precision) -> torch.dtype:
    return getattr(torch, precision.dtype)


def place(module: torch.nn.Module, reference: Reference) -> torch.nn.Module:
    compat.set_tf32(reference.precision is Precision.TF32)
    if (device := torch.device(reference.device)).type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return compat.cast_floating(module, dtype_of(reference.precision)).to(device)


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


def store_weights(module: torch.nn.Module, folder: str) -> None:
    torch.save({name: tensor.detach().cpu() for name, tensor in _tensors(module).items()}, Path(folder, WEIGHTS_FILE))


def restore_weights(module: torch.nn.Module, folder: str) -> None:
    """Gives the module the reference's weights. Buffers that a call has made since are left alone."""
    stored = torch.load(Path(folder, WEIGHTS_FILE), weights_only=True, mmap=True)
    checkpoint.fit_heads(module, stored)
    tensors = _tensors(module)
    if unfit := [name for name, value in stored.items() if name not in tensors or tensors[name].shape != value.shape]:
        raise UsageError(f"The model has changed since it was exported, at {unfit[0]}. Run `vitbench export` again.")
    for name, value in stored.items():
        tensors[name].data.copy_(value)


def rebuild(reference: Reference, folder: str) -> Built:
    """The reference's model, in its precision and on its device.

    Its weights come from the folder, so they outlast the checkpoint, the hub and any change to torch's generators.
    """
    built = construct(reference, with_weights=False)
    restore_weights(place(built.module, reference), folder)
    return built


def load(model: StoredModel) -> torch.nn.Module:
    return rebuild(model.reference, model.folder).module
