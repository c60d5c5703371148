"""Hashes a built model's weights, layers, code and inputs, so that a change is noticed whatever caused it."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from vitbench.records.case import digest
from vitbench.records.manifest import Identity
from vitbench.worker.dependencies import library_folders

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, Enum, PurePath, torch.dtype, torch.device, type(None))
_MAX_DIGEST_DEPTH = 6


def of(module: torch.nn.Module, inputs: Any, own_package: str | None) -> Identity:
    weights = [(name, _digest(value)) for name, value in (*module.named_parameters(), *module.named_buffers())]
    layers = [(name, _layer(layer)) for name, layer in module.named_modules()]
    return Identity(digest(weights), digest(layers, list(_user_code_digests(own_package))), of_values(inputs))


def of_values(values: Any) -> str:
    """A digest of nested tensors and plain values."""
    return _digest(values, depth=-_MAX_DIGEST_DEPTH)


def of_file(file: str) -> str:
    checksum = hashlib.sha256()
    with open(file, "rb") as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def _layer(layer: torch.nn.Module) -> str:
    """Hashes a layer's class, settings and hooks, and its code if it was scripted or traced."""
    settings = {
        # Hooks are keyed by a counter that runs through the whole process.
        name: list(value.values()) if "_hooks" in name and isinstance(value, Mapping) else value
        for name, value in vars(layer).items()
        if name not in ("_parameters", "_buffers", "_modules")
    }
    code = None
    with contextlib.suppress(AttributeError, RuntimeError):
        code = layer.code
    return _digest([type(layer), settings, code])


def _user_code_digests(own_package: str | None) -> Iterator[tuple[str, str]]:
    """Yields the name and digest of each user module: its source, globals and the environment variables that it names.

    A variable may be read only while the model is exported, and so show nowhere in the model.
    """
    libraries = library_folders()
    for name, module in sorted(sys.modules.copy().items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not os.path.isabs(file) or not file.endswith(".py") or not os.path.isfile(file):
            continue
        if name.partition(".")[0] == own_package or not file.startswith(libraries):
            source = Path(file).read_bytes()
            named = {os.fsdecode(word) for word in re.findall(rb"""["'](\w+)["']""", source)}
            values = {key: value for key, value in vars(module).items() if not key.startswith("__")}
            yield name, _digest([source, values, {key: os.environ[key] for key in sorted(named & {*os.environ})}])


def _digest(value: Any, depth: int = 0, parents: tuple[int, ...] = ()) -> str:
    """Hashes a value the same way in every process. `parents` holds the ids of its containers, to stop at cycles."""
    try:
        return _digest_by_kind(value, depth, parents)
    except MemoryError:
        raise
    except Exception:  # A global may be a proxy that raises at any question. The source that makes it still counts.
        return digest(type(value).__qualname__)


def _digest_by_kind(value: Any, depth: int, parents: tuple[int, ...]) -> str:
    if isinstance(value, torch.Tensor):
        return _tensor_digest(value)
    if isinstance(value, np.ma.MaskedArray):
        return _digest([np.asarray(value), np.asarray(np.ma.getmaskarray(value))], depth, parents)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return digest(value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
    if isinstance(value, _PLAIN):
        return digest(value)
    if depth == _MAX_DIGEST_DEPTH or id(value) in parents:
        return ""
    inside = functools.partial(_digest, depth=depth + 1, parents=(*parents, id(value)))
    if isinstance(value, set | frozenset):
        return digest(sorted(map(inside, value)))
    return digest(type(value).__qualname__, [inside(part) for part in _parts(value)])


def _parts(value: Any) -> list[Any]:
    """Returns the components by which a container, function, class or settings object is hashed."""
    if isinstance(value, dict):
        return list(dict.items(value))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__]
    if inspect.isfunction(value):
        cells = []
        with contextlib.suppress(ValueError):  # A cell may be empty.
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__module__, value.__qualname__, value.__code__.co_code, value.__defaults__, cells]
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return [str(value.__module__), value.__qualname__]
    # Layers are taken one by one. Other objects count only where they hold settings, and not a logger's state.
    holds_settings = re.search("config|cfg|args|namespace|setting|option|param", type(value).__name__, re.IGNORECASE)
    return [getattr(value, "__dict__", None)] if holds_settings and not isinstance(value, torch.nn.Module) else []


def _tensor_digest(tensor: torch.Tensor) -> str:
    """Hashes a tensor. Returns "" for one with no plain values, such as a quantised or uninitialised one."""
    with contextlib.suppress(RuntimeError, TypeError, ValueError):
        values = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return digest(tensor.dtype, tuple(tensor.shape), hashlib.sha256(values).hexdigest())
    return ""
