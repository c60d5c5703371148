"""One module a format. Each has `ROUTES`, which save a file, and `load`, which gives a callable."""

import importlib
from types import ModuleType

from vitbench.records.formats import Format


def module_of(format: Format) -> ModuleType:
    return importlib.import_module(f"{__name__}.{format}")
