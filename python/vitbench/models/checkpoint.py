"""Loads `--weights`: checkpoints as trainers save them."""

import argparse
import contextlib
import copy
import dataclasses
import pathlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.models import heads, parts
from vitbench.models.built import Built, library, some_of
from vitbench.models.hf_adapter import ADAPTER_CONFIG
from vitbench.models.weight_sets import Tensors, WeightSets
from vitbench.records.case import Model
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.words import Weights
from vitbench.worker import compat

_QUANTISED = "Give the floating weights that it was made from."


def load(built: Built, model: Model) -> Built:
    """Loads `--weights` into the model. With `--submodule`, the file may hold the whole model or that part."""
    file, whole = str(model.weights), built.module.state_dict().keys()
    if Path(file).stem == "adapter_model" and Path(file).with_name(ADAPTER_CONFIG).is_file():
        raise UsageError(
            f"{file} is a peft adapter. Name its folder as the model, hf:{Path(file).parent}, and leave out --weights."
        )
    sets = WeightSets(
        read_tensor_file(file), file, {*_part(built.module, model).state_dict()} if model.submodule else whole
    )
    tensors, findings = sets.take(model.weights_key, ema_first=built.ema_first)
    _refuse_quantised(tensors, built.module, file)
    tensors = _match_model_names(built, tensors, model.submodule)
    loaded = copy.deepcopy(tensors) if compat.has_custom_load_or_eval(built.module) else None
    try:
        dropped = assign(built.module, tensors, model)
    except MisfitError as misfit:
        keys = [key for key in sets.keys_that_fit() if key != model.weights_key]
        # A key helps only where the names are not the model's.
        remedy = (
            f"Give --weights-key with one of: {', '.join(keys)}."
            if keys and 2 * len(tensors.keys() & whole) <= len(tensors)
            else f"They seem to be for another model than {model.spec}, or for one built with other arguments. "
            "Check the model's name, and give the --size and --model-kwargs that it was trained with."
        )
        raise UsageError(f"{misfit}\n{remedy}") from None
    if dropped:
        message = f"{file} has no weights for {some_of(dropped)}, so the model has no head and returns its features."
        findings = (*findings, Finding(Kind.WEIGHTS_CHOSEN, message))
    return dataclasses.replace(built, weights=Weights.FILE, findings=(*built.findings, *findings), loaded=loaded)


class MisfitError(UsageError):
    pass


def assign(module: torch.nn.Module, tensors: Tensors, model: Model) -> list[str]:
    """Loads weights that have the module's names. Returns the head layers that were removed for lack of weights."""
    module.train()  # A factory may have called eval(), which would then fold nothing of what is loaded now.
    part, prefix, dropped = _part(module, model), f"{model.submodule}." if model.submodule else "", []
    if "num_classes" not in dict(model.kwargs):
        part_weights = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
        heads.fit_classes(part, part_weights)
        dropped = heads.drop_absent(part, part_weights)
    wanted = module.state_dict(keep_vars=True)
    missing, extra = [name for name in wanted if name not in tensors], [name for name in tensors if name not in wanted]
    refused = []
    try:
        # Its hooks may rename, fold or resize the weights, so its report of the names overrides ours.
        missing, extra = module.load_state_dict(dict(tensors), strict=False) or (missing, extra)
    except RuntimeError as error:
        refused = [
            f"{name} ({list(value.shape)} in the file, {list(wanted[name].shape)} in the model)"
            for name, value in tensors.items()
            if name in wanted and torch.is_tensor(value) and value.shape != wanted[name].shape
        ] or [" ".join(str(error).split())[:300]]
    # safetensors keeps one name of a tied weight, and a batch count means nothing in eval mode.
    supplied = {id(wanted[name]) for name in tensors if name in wanted}
    missing = [name for name in missing if id(wanted.get(name)) not in supplied and "num_batches_tracked" not in name]
    problems = {
        "missing from the file": [name for name in missing if name.startswith(prefix)],
        "not in the model": [name for name in extra if name.startswith(prefix)],
        "of another shape": refused,
    }
    if any(problems.values()):
        lines = "".join(f"\n  {len(names)} {what}: {some_of(names)}" for what, names in problems.items() if names)
        raise MisfitError(f"The weights in {model.weights} do not fit the model.{lines}")
    return dropped


def _part(module: torch.nn.Module, model: Model) -> torch.nn.Module:
    return module if model.submodule is None else parts.find_submodule(module, model.submodule)


def _match_model_names(built: Built, tensors: Tensors, submodule: str | None) -> Tensors:
    """Renames the checkpoint's tensors in whichever way matches the most of the model's names."""
    prefix = f"{submodule}." if submodule else ""
    wanted = {name for name in built.module.state_dict() if name.startswith(prefix)}
    readings = [tensors]
    if submodule:
        readings.append({prefix + name: value for name, value in tensors.items()})
        readings.append({name.removeprefix("module.").removeprefix("model."): value for name, value in tensors.items()})
    if built.rename is not None and not any(wanted == reading.keys() for reading in readings):
        for reading in readings[:2]:
            with contextlib.suppress(RuntimeError, ValueError):  # What the library refuses is refused by name later.
                readings.insert(0, built.rename(reading))
    return max(readings, key=lambda reading: len(wanted & reading.keys()))


def _refuse_quantised(tensors: Tensors, module: torch.nn.Module, file: str) -> None:
    """Raises on quantised weights, which torch would copy into floating ones without their scales."""
    wanted = module.state_dict()
    takes_floats = all(parameter.is_floating_point() for parameter in module.parameters())
    for name, value in tensors.items():
        if name in wanted and getattr(wanted[name], "dtype", None) == getattr(value, "dtype", None):
            continue
        narrow = torch.is_tensor(value) and value.element_size() == 1 and value.dtype != torch.bool and value.dim() > 1
        is_weight = takes_floats and name.endswith("weight")
        if name.endswith("_packed_params") or (narrow and (value.is_quantized or is_weight)):
            raise UsageError(f"The weights in {file} are quantised ({name}), and the model is not. {_QUANTISED}")


def read_tensor_file(file: str) -> Any:
    """Reads safetensors or a `torch.save` file, and runs none of its code."""
    harmless: list[Any] = [argparse.Namespace, pathlib.PosixPath, np.dtype, np.ndarray]
    harmless += {type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}
    # NumPy 2 moved these two, and a pickle names them as the NumPy that wrote it did.
    for name, maker in (("scalar", np.float64(0).__reduce__()[0]), ("_reconstruct", np.zeros(0).__reduce__()[0])):
        harmless += [(maker, f"numpy.{core}.multiarray.{name}") for core in ("core", "_core")]
    try:
        if file.lower().endswith(".safetensors"):
            return library("safetensors.torch", "safetensors").load_file(file)
        with torch.serialization.safe_globals(harmless):
            return torch.load(file, map_location="cpu", weights_only=True)
    except UsageError:
        raise
    except Exception as error:
        held = re.search(r"GLOBAL (\S+)", str(error))
        if held and re.search("torchao|quant", held[1], re.IGNORECASE):
            raise UsageError(f"The weights in {file} are quantised ({held[1]}). {_QUANTISED}") from error
        if held:
            raise UsageError(
                f"{file} holds a {held[1]}, and loading that would run code. "
                "Save tensors alone: torch.save(model.state_dict(), FILE)."
            ) from error
        raise UsageError(
            f"{file} cannot be read as tensors ({type(error).__name__}). It may be cut short, or be a whole model. "
            "Give a .safetensors file, or one that torch.save wrote from tensors."
        ) from error
