"""The ways in which a format lets vitbench inspect a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.records.contents import WeightsSeen
from vitbench.worker.inside.graphs import Graph
from vitbench.worker.inside.single_probe import Question

Label = Callable[[str, bool, Any], None]
"""Takes a module's name in the file, whether the value enters that module (or else leaves it), and the value."""


@dataclass(frozen=True)
class Opened:
    call: Callable[..., Any]
    """Calls the file as a launch does."""
    compare_weights: Callable[[Mapping[str, torch.Tensor], Question], WeightsSeen]
    """Compares the file's weights with the model's."""
    labelling: Callable[[Label], Callable[..., Any]] | None = None
    """Returns a `call` that reports what enters and leaves the modules that the file still knows. It must come before
    any other call. None for compiled code, whose operators do not pass through torch's dispatcher."""
    root_hooks: tuple[str, ...] = ()
    """The hooks on the file's root module, which `call` skips."""
    call_with_hooks: Callable[..., Any] | None = None
    graph: Callable[[], Graph] | None = None
    """It replaces `labelling` for a file that a runtime other than torch runs."""
