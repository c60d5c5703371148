"""Each format has a folder. No code outside these folders names a format, except eager.

A folder's `spec.py` describes the format, and imports no torch. Its `worker.py` holds the routes and the loader.
`program/` and `inductor/` are not formats, but hold shared code. docs/contributing.md says how to add one.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType

from vitbench.formats.description import Format

_FOLDERS = (
    "eager",
    "custom",
    "torchscript",
    "fx",
    "aoti",
    "onnx",
    "openvino",
    "compile",
    "runtime",
)

FORMATS: Mapping[str, Format] = {name: importlib.import_module(f"{__name__}.{name}.spec").FORMAT for name in _FOLDERS}
CUSTOM = next(name for name, format in FORMATS.items() if format.made_by_exporters)
"""The format of an exporter's case."""
RUNTIME = next(name for name, format in FORMATS.items() if format.loaded_by_users)
"""The format of a file that the function of `--runtime` loads."""
NAMED = tuple(name for name in FORMATS if name not in (CUSTOM, RUNTIME))
"""The formats that `--format` accepts by name."""
NEEDS = tuple(dict.fromkeys(name for format in FORMATS.values() for name in format.all_needs))
"""The distributions that some format or route needs, beyond torch."""


def worker_of(format: str) -> ModuleType:
    """Imports a format's worker module. That imports torch, so only a worker process may call this."""
    return importlib.import_module(f"{__name__}.{format}.worker")
