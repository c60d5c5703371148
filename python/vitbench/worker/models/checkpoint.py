"""Loads `--weights`: checkpoints as trainers save them."""

import argparse
import pathlib
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from vitbench.records.errors import UsageError
from vitbench.worker.models.built import library, some_of

_WRAPPERS = ("state_dict", "model", "model_state_dict", "model_state", "module")
_PREFIXES = ("", "module.", "model.", "module.module.", "model.module.", "module.model.")


def load(module: torch.nn.Module, file: str, *, may_change_classes: bool) -> None:
    tensors = _without_prefix(_unwrapped(read_tensor_file(file), file), module.state_dict().keys())
    if may_change_classes:
        fit_heads(module, tensors)
    wanted = module.state_dict(keep_vars=True)
    # safetensors keeps one name of a tied weight, and a batch count means nothing in eval mode.
    given = {id(wanted[name]) for name in tensors if name in wanted}
    problems = {
        "missing from the file": [
            name for name, value in wanted.items() if id(value) not in given and "num_batches_tracked" not in name
        ],
        "not in the model": [name for name in tensors if name not in wanted],
        "of another shape": [
            f"{name} ({list(value.shape)} in the file, {list(wanted[name].shape)} in the model)"
            for name, value in tensors.items()
            if name in wanted and value.shape != wanted[name].shape
        ],
    }
    if any(problems.values()):
        lines = "".join(f"\n  {len(names)} {what}: {some_of(names)}" for what, names in problems.items() if names)
        raise UsageError(
            f"The weights in {file} do not fit the model.{lines}\n"
            "Name the model that they were trained for, with its --size and --model-kwargs."
        )
    module.load_state_dict(tensors, strict=False)


def fit_heads(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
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


def read_tensor_file(file: str) -> Any:
    """Reads safetensors or a `torch.save` file, and runs none of its code."""
    scalar = np.float64(0)
    harmless = [argparse.Namespace, pathlib.PosixPath, np.dtype, np.ndarray, scalar.__reduce__()[0]]
    harmless += [np.zeros(0).__reduce__()[0], *{type(np.dtype(code)) for code in "?bBhiIlLefd"}]
    try:
        if file.lower().endswith(".safetensors"):
            return library("safetensors.torch", "safetensors").load_file(file)
        with torch.serialization.safe_globals(harmless):
            return torch.load(file, map_location="cpu", weights_only=True)
    except UsageError:
        raise
    except Exception as error:
        if held := re.search(r"GLOBAL (\S+)", str(error)):
            raise UsageError(
                f"{file} holds a {held[1]}, and loading that would run code. "
                "Save tensors alone: torch.save(model.state_dict(), FILE)."
            ) from error
        raise UsageError(
            f"{file} cannot be read as tensors ({type(error).__name__}). It may be cut short, or be a whole model. "
            "Give a .safetensors file, or one that torch.save wrote from tensors."
        ) from error


def _unwrapped(stored: Any, file: str) -> dict[str, torch.Tensor]:
    while isinstance(stored, Mapping):
        inner = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), Mapping)), None)
        if inner is None:
            if tensors := {str(key): value for key, value in stored.items() if isinstance(value, torch.Tensor)}:
                return tensors
            break
        stored = inner
    held = (
        f"the keys {some_of(list(map(str, stored)))}" if isinstance(stored, Mapping) else f"a {type(stored).__name__}"
    )
    raise UsageError(f"{file} holds {held}, and no weights. Save a state dict, bare or under `state_dict` or `model`.")


def _without_prefix(tensors: dict[str, torch.Tensor], wanted: Collection[str]) -> dict[str, torch.Tensor]:
    """torch.compile marks any level of a name. DataParallel and trainers mark its start."""
    tensors = {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}
    prefix = max(_PREFIXES, key=lambda prefix: sum(name.removeprefix(prefix) in wanted for name in tensors))
    return {name.removeprefix(prefix): value for name, value in tensors.items()}
