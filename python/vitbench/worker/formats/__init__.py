"""One module a format. Each has `ROUTES`, which save a file, `load`, which gives a callable, and `inspect`."""

import importlib
from types import ModuleType
from typing import Any

from vitbench.records.case import Reference
from vitbench.records.foreign import Calling
from vitbench.records.formats import Format
from vitbench.worker.models import from_factory


def module_of(format: Format) -> ModuleType:
    return importlib.import_module(f"{__name__}.{format}")


def load(format: Format, file: str, reference: Reference, calling: Calling) -> Any:
    """A callable that takes the model's arguments."""
    from_factory.make_importable(reference.model)
    for name in calling.imports:
        importlib.import_module(name)
    return module_of(format).load(file, reference.device, calling)
