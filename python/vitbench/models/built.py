"""Defines `Built`, which every source of models returns, and the helpers that the sources share."""

import ast
import contextlib
import importlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch

from vitbench.models.preprocessing import Preprocessor
from vitbench.records.case import Model, Size, size_text
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding
from vitbench.records.words import Weights

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class BuildRequest:
    model: Model
    size: Size | None
    dynamic_size: bool = False
    pretrained: bool = False

    @property
    def kwargs(self) -> dict[str, Any]:
        return {key: ast.literal_eval(value) for key, value in self.model.kwargs}


@dataclass(frozen=True)
class Built:
    module: torch.nn.Module
    weights: Weights
    """Where the weights came from. `SEEDED` means that they are still to be drawn."""
    own_size: Size | None = None
    inputs: Callable[[int, Size], Any] | None = None
    preprocessor: Callable[[Size], Preprocessor] | None = None
    labels: Callable[[], Sequence[str] | None] = lambda: None
    """The name of each class."""
    findings: tuple[Finding, ...] = ()
    other_outputs: tuple[str, ...] = ()
    """Outputs that it gives only when `--output` names them."""
    ema_first: bool = False
    """Whether its library takes a trainer's averaged weights, where a checkpoint has them."""
    rename: Callable[[dict[str, torch.Tensor]], dict[str, torch.Tensor]] | None = None
    """Converts a state dict from the names that its library saves to the module's names."""
    loaded: dict[str, torch.Tensor] | None = None
    """The tensors loaded from `--weights`, kept only if the model's code may derive other state from them."""


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def library(name: str, requirement: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f"{name} cannot be imported: {error}. Run `pip install {requirement}`.") from error


def as_size(value: Any) -> Size | None:
    """Converts one side, or a shape that ends in height and width, to a size. Returns None for anything else."""
    if isinstance(value, int):
        return value, value
    if isinstance(value, list | tuple) and len(value) >= 2 and all(isinstance(side, int) for side in value):
        return value[-2], value[-1]
    return None


def declared(module: torch.nn.Module, *paths: str) -> Size | None:
    """Returns the size in the first of these dotted attributes that holds one."""
    for path in paths:
        value: Any = module
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if (size := as_size(value)) is not None:
            return size
    return None


@contextlib.contextmanager
def library_fault(request: BuildRequest) -> Iterator[None]:
    """Turns a library's failure to build its own model into a UsageError that names the flags to check."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        asked = [f"--size {size_text(request.size)}"] if request.size else []
        asked += [f"--model-kwargs {key}={value}" for key, value in request.model.kwargs]
        asked += ["--pretrained"] if request.pretrained else []
        remedy = f"Check {', '.join(asked)}." if asked else "Check the name."
        if request.pretrained:
            remedy += " Pretrained weights need a network the first time; --weights FILE needs none."
        raise UsageError(f"It cannot be built: {first_line(error)} {remedy}") from error


def some_of(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")


def first_line(error: BaseException) -> str:
    """Formats an error's type and first line as a short sentence."""
    line = next(iter(str(error).strip().splitlines()), "")[:300]
    return f"{type(error).__name__}: {line}".rstrip(".: ") + "."
