"""Eager is called as it is."""

from typing import Any

import torch

from vitbench.records.job import StoredModel


def from_model(module: torch.nn.Module, model: StoredModel) -> Any:
    return module
