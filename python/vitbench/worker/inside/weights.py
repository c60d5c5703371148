"""Compares the weights of a file that lets them be read."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

from vitbench.records.contents import Weight, WeightsSeen
from vitbench.worker.inside import names, single_probe


def named_tensors(module: Any) -> dict[str, torch.Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


def compare(in_file: Mapping[str, torch.Tensor], in_model: Mapping[str, torch.Tensor]) -> WeightsSeen:
    """Finds the weights that differ between the file and the model by more than rounding."""
    pairs = {model_name: in_file[name] for name, model_name in names.in_the_model(in_file, in_model).items()}
    changed = []
    for name, weight in in_model.items():
        if name in pairs and "num_batches_tracked" not in name:
            error = single_probe.error(pairs[name].detach().cpu(), weight.detach().cpu())
            if error > max(_rounding(weight), _rounding(pairs[name])):
                changed.append(Weight(name, None if math.isinf(error) else error))
    return WeightsSeen(tuple(changed), len(pairs), len(in_model))


def _rounding(tensor: torch.Tensor) -> float:
    return float(torch.finfo(tensor.dtype).eps) if tensor.is_floating_point() else 0.0
