"""Checks that exported Vision Transformers are right, and measures whether they are fast.

The public surface is the `vitbench` command, the pytest fixture and the names in `__all__`. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vitbench.api import Outcome, check, measure
    from vitbench.records.errors import UsageError

__all__ = ["Outcome", "UsageError", "__version__", "check", "measure"]
__version__ = "0.1.0"

_HOMES = {"Outcome": "api", "check": "api", "measure": "api", "UsageError": "records.errors"}


def __getattr__(name: str) -> Any:
    """Workers import this package without the host's libraries."""
    if name not in _HOMES:
        raise AttributeError(f"module 'vitbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vitbench.{_HOMES[name]}"), name)
