"""Calls the user's function as a loader."""

import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from vitbench.records.errors import UsageError
from vitbench.records.user_file import Calling, FileFacts


def inspect(file: str, facts: FileFacts) -> FileFacts:
    return facts


def users_loader(file: str, name: str, source: str) -> Callable[..., Any]:
    """Executes the source of the user's file as a module, and returns its function `name`."""
    module = sys.modules["vitbench_runtime"] = types.ModuleType("vitbench_runtime")
    module.__file__ = os.path.abspath(file)
    sys.path.append(os.path.dirname(module.__file__))
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise UsageError(f"{file}, line {error.lineno}: {error.msg}. Mend the file.") from error
    if not callable(function := getattr(module, name, None)):
        raise UsageError(f"{file} has no function {name!r}.")
    loader: Callable[..., Any] = function
    return loader


def load(file: str, device: str, calling: Calling) -> Any:
    assert calling.runtime is not None
    try:
        call = users_loader(*calling.runtime)(file, device)
    except ModuleNotFoundError as error:  # A missing module is not the exported file's fault.
        raise UsageError(f"{error}, which {calling.runtime[0]} needs. Install it.") from error
    if not callable(call):
        raise UsageError(f"{calling.runtime[1]}() returned a {type(call).__name__}. Return a function of the tensors.")

    def as_tensors(*arguments: Any) -> Any:
        result = call(*(leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)))
        return tree_map_only((np.ndarray, np.generic), lambda array: torch.from_numpy(np.asarray(array)), result)

    return as_tensors
