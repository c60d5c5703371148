"""Private. One folder a format, and no code outside them names one but eager.

A folder's `spec.py` describes the format, and imports no torch. Its `worker.py` holds the routes and the loader.
`program/` and `inductor/` are no formats: they hold what several share. docs/contributing.md says how to add one.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType

from vitbench.formats.description import Format

_FOLDERS = (
    "eager",
    "torchscript",
    "fx",
    "aoti",
)

FORMATS: Mapping[str, Format] = {name: importlib.import_module(f"{__name__}.{name}.spec").FORMAT for name in _FOLDERS}


def worker_of(format: str) -> ModuleType:
    """It imports torch, so only a worker may ask."""
    return importlib.import_module(f"{__name__}.{format}.worker")
