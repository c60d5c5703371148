"""`path/file.py:factory` and `package.module:factory`."""

import importlib
import importlib.util
import inspect
import os
import sys
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from vitbench.records.case import Model, Source
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.words import Weights
from vitbench.worker.dependencies import library_folders
from vitbench.worker.models.built import Built, Request, seed_everything


def build(request: Request) -> Built:
    model = request.model
    try:
        factory = _find(_import(model), model)
        try:
            inspect.signature(factory).bind(**request.kwargs)
        except TypeError as error:
            raise UsageError(f"{model.name}() cannot be called: {error}. Check --model-kwargs.") from error
        seed_everything(0)  # Its module may have drawn numbers, and is imported only once.
        made = factory(**request.kwargs)
    except ModuleNotFoundError as error:
        hint = (
            suggestion(error.name or "", [str(source) for source in Source][:4]) if error.name == model.location else ""
        )
        raise UsageError(f"{error}.{hint or ' Install it, or run from the folder that holds it.'}") from error
    except SyntaxError as error:
        raise UsageError(f"{error.filename}, line {error.lineno}: {error.msg}. Mend the file.") from error
    module, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module) or not (inputs is None or callable(inputs)):
        raise UsageError(
            f"{model.name}() returned a {type(made).__name__}. Return a torch.nn.Module, or (module, inputs) "
            "where inputs(batch, (height, width)) is a function that gives the arguments."
        )
    return Built(module, Weights.OWN, inputs=inputs)


def make_importable(model: Model) -> None:
    """As `python file.py` and `python -m module` would. A pickled GraphModule may need it too."""
    if _from_source not in sys.path_hooks:
        sys.path_hooks.insert(0, _from_source)
        sys.path_importer_cache.clear()
        sys.path.insert(0, os.getcwd())
        sys.path.extend(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        if model.source is Source.FILE:
            sys.path.insert(0, str(Path(str(model.location)).absolute().parent))


class _SourceLoader(machinery.SourceFileLoader):
    """Passes over cached bytecode, which misses an edit made within a second that keeps the file's length."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _from_source(folder: str) -> machinery.FileFinder:
    if not os.path.isdir(folder) or os.path.join(folder, "").startswith(library_folders()):
        raise ImportError(folder)
    extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
    return machinery.FileFinder(folder, extensions, (_SourceLoader, machinery.SOURCE_SUFFIXES))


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
    loader = _SourceLoader(name, str(file))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _find(module: ModuleType, model: Model) -> Any:
    factory = getattr(module, model.name, None)
    if not callable(factory) or isinstance(factory, torch.nn.Module):
        own = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        hint = suggestion(model.name, set(own) - {model.name}) or " Name a function that returns the model."
        raise UsageError(f"{model.location} has no function {model.name!r}.{hint}")
    return factory
