"""Builds a model from its spec. Each source of models has its own module."""

import contextlib
import dataclasses
import importlib
from types import ModuleType

import torch

from vitbench.models import checkpoint, heads, parts, stored
from vitbench.models.built import BuildRequest, Built, declared, seed_everything
from vitbench.models.stored import restore_weights as restore_weights
from vitbench.models.stored import store_weights as store_weights
from vitbench.models.undrawn import skip_random_init
from vitbench.models.weight_sets import Tensors
from vitbench.records.case import CATALOGUED, DEFAULT_SIZE, Reference, Source
from vitbench.records.errors import UsageError
from vitbench.records.job import StoredModel
from vitbench.records.words import Precision
from vitbench.worker import compat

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


def construct(reference: Reference, *, with_weights: bool = True, loaded: Tensors | None = None) -> Built:
    """Builds the model on the CPU. It does not call it, because some models cache their weights at the first call.

    `loaded` is an earlier build's `Built.loaded`, and stands in for the file of `--weights`.
    """
    model = reference.model
    if model.weights_key is not None and model.weights is None:
        raise UsageError("--weights-key picks from a checkpoint, and none is given. Add --weights FILE.")
    request = BuildRequest(model, reference.model_size, reference.dynamic.size, model.pretrained and with_weights)
    seed_everything(0)
    # A checkpoint of the whole model must fill every parameter, so a library need not draw any.
    is_filled = with_weights and model.weights and model.submodule is None and model.source in CATALOGUED
    with skip_random_init(torch.nn.Parameter) if is_filled else contextlib.nullcontext():
        built: Built = module_of(model.source).build(request)
    if loaded is not None:
        checkpoint.assign(built.module, loaded, model)
    elif model.weights is not None and with_weights:
        built = checkpoint.load(built, model)
    seed_everything(0)
    built.module.eval()  # After the weights, for it may fold an adapter into them or fill a table from them.
    return _narrowed(built, reference)


def _narrowed(built: Built, reference: Reference) -> Built:
    """Restricts the model to the submodule and the outputs that were asked for."""
    model = reference.model
    own_size = built.own_size or declared(built.module, *_SIZE_ATTRIBUTES)
    if model.submodule is not None:
        own_size = own_size or declared(parts.find_submodule(built.module, model.submodule), *_SIZE_ATTRIBUTES)
        built = parts.with_submodule(built, model.submodule, reference.model_size or own_size or DEFAULT_SIZE)
    if model.outputs:
        parts.keep_outputs(built.module, model.outputs, built.other_outputs)
    return dataclasses.replace(built, own_size=own_size)


def dtype_of(precision: Precision) -> torch.dtype:
    return getattr(torch, precision.dtype)


def place(module: torch.nn.Module, reference: Reference) -> torch.nn.Module:
    """Casts the module to the reference's precision and moves it to its device."""
    compat.set_tf32(reference.precision is Precision.TF32)
    if (device := torch.device(reference.device)).type == "cuda":
        torch.cuda.set_device(device.index or 0)
    compat.cast_floating(module, dtype_of(reference.precision)).to(device)
    if (device.type, reference.precision.dtype) != ("cpu", "float32"):
        _refill_tables(module)
    return module


def widened(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Casts the model in place to a wider dtype, keeping the same values."""
    tables = stored.tables_of(module)
    _refill_tables(compat.cast_floating(module, dtype))
    stored.restore_tables(module, tables)
    return module


def _refill_tables(module: torch.nn.Module) -> None:
    """Reruns eval() to rebuild tensors held as plain attributes, which are not cast or moved with the weights."""
    if stored.tables_of(module) and compat.has_custom_load_or_eval(module):
        weights = [(parameter, parameter.detach().clone()) for parameter in module.parameters()]
        module.eval()
        for parameter, value in weights:  # It may have folded an adapter a second time.
            parameter.data.copy_(value)


def rebuild(reference: Reference, folder: str) -> Built:
    """Rebuilds the reference's model, in its precision and on its device.

    Its weights come from the folder, so they outlast the checkpoint, the hub and any change to torch's generators.
    """
    state = stored.read_state(folder)
    is_plain = reference.model.source in (Source.TIMM, Source.TORCHVISION)
    with skip_random_init() if is_plain else contextlib.nullcontext():
        built = construct(reference, with_weights=False, loaded=state.loaded)
    if reference.model.weights is not None:
        heads.drop_absent(built.module, stored.read_weights(folder))
    restore_weights(place(built.module, reference), folder)
    stored.restore_tables(built.module, state.tables)
    return built


def rebuild_stored(model: StoredModel) -> Built:
    """Rebuilds a stored model. For a lower precision, the reference's own weights are cast down."""
    built = rebuild(model.reference, model.folder)
    if model.lowered_to is not None:
        place(built.module, dataclasses.replace(model.reference, precision=model.lowered_to))
    return built


def load(model: StoredModel) -> torch.nn.Module:
    return rebuild_stored(model).module
