"""A model as the routes see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from vitbench.records.case import Budget
from vitbench.records.mix import Mix
from vitbench.worker.structure import Inputs, as_tuples


@dataclass(frozen=True)
class Calibration:
    """What a route may choose its settings on."""

    batches: list[Inputs]
    images: int
    """How many of their rows count. The last batch is filled up from the first."""
    other_images: int
    """How many it will be judged on."""
    budget: Budget | None


@dataclass(frozen=True)
class Made:
    """What a route may return: how it came by its file."""

    mix: Mix | None = None
    instruction_sets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exportable:
    module: torch.nn.Module
    example: Inputs
    as_tuples: str | None
    """An expression that turns the model's result `out` into nested tuples. None where it is so already."""
    returns_one_tensor: bool
    dynamic_dimensions: list[dict[int, str]]
    """For each tensor of the example, the dimensions that are to stay free, with their names."""
    reset: Callable[[], None] = lambda: None
    """Undoes what a call did to the model's state."""
    assumptions: list[str] = field(default_factory=list)
    """A route adds what its exporter says it took for granted."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    """The model's own, for each tensor, where they are known."""
    calibration: Calibration | None = None
    cpu_features: tuple[str, ...] = ()

    def for_export(self) -> torch.nn.Module:
        """Unwrapped where it can be, or the program's module would look up every weight through the wrapper."""
        return self.module if self.returns_one_tensor else self.with_tuple_outputs()

    def with_tuple_outputs(self) -> torch.nn.Module:
        """Its `forward` names just the example's arguments, or a symbolic trace would follow the optional ones too."""
        names = ", ".join(f"input{index}" for index in range(len(self.example)))
        scope: dict[str, Any] = {"as_tuples": as_tuples}
        exec(f"def forward(self, {names}):\n    return as_tuples(self.model({names}))", scope)
        wrapper = type("Exported", (torch.nn.Module,), {"forward": scope["forward"], "__module__": "exported"})()
        wrapper.model, wrapper.training = self.module, False
        return wrapper
