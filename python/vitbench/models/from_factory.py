"""Builds a model from a user's factory: `path/file.py:factory` or `package.module:factory`."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from vitbench.models.built import BuildRequest, Built, seed_everything
from vitbench.models.preprocessing import Preprocessor, steps_of_a_transform
from vitbench.records.case import Model, Size, Source
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.target import UserFunction
from vitbench.records.words import Weights
from vitbench.worker.checkout import SourceLoader
from vitbench.worker.dependencies import library_folders

_KEYS = ("model", "inputs", "preprocess", "labels")


def build(request: BuildRequest) -> Built:
    model = request.model
    try:
        factory = _find(_import(model), model)
        try:
            inspect.signature(factory).bind(**request.kwargs)
        except TypeError as error:
            raise UsageError(f"{model.name}() cannot be called: {error}. Check --model-kwargs.") from error
        seed_everything(0)  # Its module may have drawn numbers, and is imported only once.
        result = factory(**request.kwargs)
    except ModuleNotFoundError as error:
        hint = (
            suggestion(error.name or "", [str(source) for source in Source][:4]) if error.name == model.location else ""
        )
        raise UsageError(f"{error}.{hint or ' Install it, or run from the folder that holds it.'}") from error
    except SyntaxError as error:
        raise UsageError(f"{error.filename}, line {error.lineno}: {error.msg}. Mend the file.") from error
    return as_built(result, model.name)


def as_built(result: Any, factory: str) -> Built:
    """Validates and wraps a factory's result: a module, the pair (module, inputs), or a dict that may hold more."""
    if isinstance(result, dict):
        parts = result
    else:
        parts = dict(zip(_KEYS, result if isinstance(result, tuple) and len(result) == 2 else (result,), strict=False))
    module, inputs, preprocess, labels = map(parts.get, _KEYS)
    functions = [function for function in (inputs, preprocess) if function is not None]
    if not isinstance(module, torch.nn.Module) or not all(map(callable, functions)) or parts.keys() - set(_KEYS):
        raise UsageError(
            f"{factory}() returned a {type(result).__name__}. Return a torch.nn.Module, or (module, inputs) "
            "where inputs(batch, (height, width)) is a function that gives the arguments, "
            "or a dict with the key model and any of inputs, preprocess and labels."
        )
    if labels is not None and not isinstance(labels, list | tuple):
        raise UsageError(
            f"The labels of {factory}() are a {type(labels).__name__}. Give a list, in the order of the classes."
        )

    def preprocessor(size: Size) -> Preprocessor:
        assert preprocess is not None
        return Preprocessor(preprocess, "the factory's preprocess", steps_of_a_transform(preprocess, size))

    return Built(
        module,
        Weights.OWN,
        inputs=inputs,
        preprocessor=None if preprocess is None else preprocessor,
        labels=lambda: labels and [*map(str, labels)],
    )


def make_importable(model: Model) -> None:
    """Sets up `sys.path` as `python file.py` and `python -m module` would. A pickled GraphModule may need it too."""
    if _from_source not in sys.path_hooks:
        sys.path_hooks.insert(0, _from_source)
        sys.path_importer_cache.clear()
        sys.path.insert(0, os.getcwd())
        sys.path.extend(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        if model.source is Source.FILE:
            sys.path.insert(0, str(Path(str(model.location)).absolute().parent))


def _from_source(folder: str) -> machinery.FileFinder:
    """An import path hook that loads the user's modules from source. It declines the folders of libraries."""
    if not os.path.isdir(folder) or os.path.join(folder, "").startswith(library_folders()):
        raise ImportError(folder)
    extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
    return machinery.FileFinder(folder, extensions, (SourceLoader, machinery.SOURCE_SUFFIXES))


def _import(model: Model) -> ModuleType:
    make_importable(model)
    location = str(model.location)
    return importlib.import_module(location) if model.source is Source.MODULE else import_file(location)


def import_file(location: str) -> ModuleType:
    file = Path(location).absolute()
    if not file.is_file():
        raise UsageError(f"There is no file {location}. Run from the folder in which it was exported.")
    # A file may be named like a module that is already imported, such as `code` or `timm`.
    for name in (file.stem.replace(".", "_"), "vitbench_factory", "vitbench_exporter"):
        if name not in sys.modules:
            break
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
    loader = SourceLoader(name, str(file))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def user_function(function: UserFunction) -> Callable[..., Any]:
    sys.path.insert(0, str(Path(function.file).absolute().parent))
    attribute: Callable[..., Any] | None = getattr(import_file(function.file), function.name, None)
    if not callable(attribute):
        raise UsageError(f"{function.file} has no function {function.name!r}.")
    return attribute


def _find(module: ModuleType, model: Model) -> Any:
    factory = getattr(module, model.name, None)
    if not callable(factory) or isinstance(factory, torch.nn.Module):
        callables = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        hint = suggestion(model.name, set(callables) - {model.name}) or " Name a function that returns the model."
        raise UsageError(f"{model.location} has no function {model.name!r}.{hint}")
    return factory
