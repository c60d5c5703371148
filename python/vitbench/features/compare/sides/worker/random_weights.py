"""Finds the weights that a model draws at random, by building it under two seeds."""

import random
from collections.abc import Callable
from itertools import chain
from typing import Any
from unittest import mock

import numpy as np
import torch

from vitbench import models
from vitbench.core.reference import identity
from vitbench.features.compare.sides.records import Drawn, DrawnJob
from vitbench.models.stored import tables_of


def run(job: DrawnJob) -> Drawn:
    """Builds the model under two seeds, and returns the names of the tensors that differ."""

    def digests() -> dict[str, str]:
        module = models.construct(job.model.reference).module
        tensors = chain(module.named_parameters(), module.named_buffers(), tables_of(module).items())
        return {name: identity.of_values(tensor) for name, tensor in tensors}

    usual = digests()
    # The seeding itself is shifted, because a factory may set a seed of its own.
    with (
        mock.patch.object(torch, "manual_seed", _shifted(torch.manual_seed)),
        mock.patch.object(np.random, "seed", _shifted(np.random.seed)),
        mock.patch.object(random, "seed", _shifted(random.seed)),
    ):
        other = digests()
    return Drawn(tuple(name for name, values in usual.items() if other.get(name) != values))


def _shifted(set_seed: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def set_another_seed(seed: Any = None) -> Any:
        return set_seed(seed ^ 1 if isinstance(seed, int) else seed)

    return set_another_seed
