"""A model as the routes see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from vitbench.records.finding import Finding
from vitbench.records.job import Tap
from vitbench.worker import taps
from vitbench.worker.structure import Inputs, as_tuples


@dataclass(frozen=True)
class Exportable:
    module: torch.nn.Module
    example: Inputs
    device: torch.device
    as_tuples: str | None
    """See `Survey`."""
    returns_one_tensor: bool
    dynamic_dimensions: list[dict[int, str]]
    """For each tensor of the example, the dimensions that `--dynamic` frees, with their names."""
    reset: Callable[[], None]
    """Undoes what a call did to the model's state."""
    compiler_cache: str
    taps: tuple[Tap, ...] = ()
    """What is returned after the model's own outputs."""
    findings: list[Finding] = field(default_factory=list)

    def for_export(self) -> torch.nn.Module:
        """Unwrapped where it can be, or the program's module would look up every weight through the wrapper."""
        return self.module if self.returns_one_tensor and not self.taps else self.with_tuple_outputs()

    def with_tuple_outputs(self) -> torch.nn.Module:
        """Its `forward` names just the example's arguments, or fx would trace the optional ones too."""
        names = ", ".join(f"input{index}" for index in range(len(self.example)))
        scope: dict[str, Any] = {"as_tuples": as_tuples}
        exec(f"def forward(self, {names}):\n    return as_tuples(self.model({names}))", scope)
        wrapper = type("Exported", (torch.nn.Module,), {"forward": scope["forward"], "__module__": "exported"})()
        wrapper.model = taps.Exposed(self.module, self.taps) if self.taps else self.module
        wrapper.training = False
        return wrapper
