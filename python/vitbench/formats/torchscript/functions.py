"""Finds TorchScript's functions wherever this torch keeps them. torch 2.16 removed the public ones."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from vitbench.records.errors import UnavailableError

_JIT_MODULES = {
    "script": "_script",
    "trace": "_trace",
    "freeze": "_freeze",
    "save": "_serialization",
    "load": "_serialization",
}


def jit(name: str) -> Callable[..., Any]:
    try:
        home = torch.jit if hasattr(torch.jit, name) else importlib.import_module(f"torch.jit.{_JIT_MODULES[name]}")
        function: Callable[..., Any] = getattr(home, name)
    except (ImportError, AttributeError):
        raise UnavailableError(f"torch {torch.__version__} has no torch.jit.{name}, public or private.") from None
    return function
