"""The model and the settings that an export route is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from vitbench.records.case import Budget
from vitbench.records.mix import Mix
from vitbench.worker.structure import Inputs, as_tuples


@dataclass(frozen=True)
class Calibration:
    """The data that a route may use to choose its settings."""

    batches: list[Inputs]
    images: int
    """The number of rows in the batches that count. The last batch is padded from the first."""
    other_images: int
    """The number of other images that the file will be judged on."""
    budget: Budget | None


@dataclass(frozen=True)
class Made:
    """Details that a route may return about how it made its file."""

    mix: Mix | None = None
    instruction_sets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exportable:
    module: torch.nn.Module
    example: Inputs
    as_tuples: str | None
    """An expression that turns the model's result `out` into nested tuples, or None if it needs no conversion."""
    returns_one_tensor: bool
    dynamic_dimensions: list[dict[int, str]]
    """For each tensor of the example, the dimensions that are to stay free, with their names."""
    reset: Callable[[], None] = lambda: None
    """Undoes what a call did to the model's state."""
    assumptions: list[str] = field(default_factory=list)
    """A route appends the assumptions that its exporter reports."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    """The model's names for its input and output tensors, where they are known."""
    calibration: Calibration | None = None
    cpu_features: tuple[str, ...] = ()

    def for_export(self) -> torch.nn.Module:
        """Returns the module to export. It is wrapped only if needed, as a wrapper lengthens every weight lookup."""
        return self.module if self.returns_one_tensor else self.with_tuple_outputs()

    def with_tuple_outputs(self) -> torch.nn.Module:
        """Wraps the model to return tuples and take only the example's arguments, so a trace skips optional ones."""
        names = ", ".join(f"input{index}" for index in range(len(self.example)))
        scope: dict[str, Any] = {"as_tuples": as_tuples}
        exec(f"def forward(self, {names}):\n    return as_tuples(self.model({names}))", scope)
        wrapper = type("Exported", (torch.nn.Module,), {"forward": scope["forward"], "__module__": "exported"})()
        wrapper.model, wrapper.training = self.module, False
        return wrapper
