"""Sets half of the user's images aside, for a route to choose its settings on."""

from collections.abc import Sequence

import torch
from torch.utils._pytree import tree_map

from vitbench.records.answers import Varies
from vitbench.records.case import Budget
from vitbench.records.errors import UsageError
from vitbench.worker.exportable import Calibration
from vitbench.worker.probes import Probe
from vitbench.worker.structure import Inputs

_LEAST_IMAGES, _MOST_IMAGES = 2, 64


def set_aside(probes: Sequence[Probe], budget: Budget | None) -> tuple[Calibration, tuple[str, ...]]:
    """Batches every second user image for calibration, and returns the batches and the names of their images."""
    user_probes = [probe for probe in probes if probe.varies is Varies.USERS]
    images = [(name, probe, row) for probe in user_probes for row, name in enumerate(probe.user_images) if name]
    if len(images) < 2 * _LEAST_IMAGES:
        raise UsageError(
            f"It is made with half of your images and judged on the others, and there are {len(images)}. "
            "Give --inputs or --validation, with a few dozen real images."
        )
    chosen, rows = images[1::2][:_MOST_IMAGES], len(user_probes[0].user_images)

    def batch(start: int) -> Inputs:
        picked = [chosen[(start + row) % len(chosen)] for row in range(rows)]

        def stack_rows(*values: object) -> object:
            if not isinstance(first := values[0], torch.Tensor) or first.shape[:1] != (rows,):
                return first
            return torch.stack([value[row] for value, (_, _, row) in zip(values, picked, strict=True)])  # type: ignore[index]

        inputs: Inputs = tree_map(stack_rows, *(probe.inputs for _, probe, _ in picked))
        return inputs

    batches = [batch(start) for start in range(0, len(chosen), rows)]
    return Calibration(batches, len(chosen), len(images) - len(chosen), budget), tuple(name for name, _, _ in chosen)
