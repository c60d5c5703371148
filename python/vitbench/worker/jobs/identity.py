"""What a reference's source returns now."""

import math

import torch

from vitbench.records.job import IdentityAnswer, IdentityJob
from vitbench.worker import probes
from vitbench.worker.jobs.reference import ReferenceMaker


def run(job: IdentityJob) -> IdentityAnswer:
    maker = ReferenceMaker(job.reference, job.folder)
    found, stored = maker.identity(), probes.load(job.folder)[0]
    answer, floor = maker.ready(maker.built)(stored.inputs), job.reference.precision.floor
    same = len(answer) == len(stored.eager) and all(
        _close(*pair, floor) for pair in zip(answer, stored.eager, strict=True)
    )
    return IdentityAnswer(found, same)


def _close(now: torch.Tensor, before: torch.Tensor, floor: float) -> bool:
    """The number of threads may differ, and with it the rounding. The median is not moved by a mask."""
    if now.shape != before.shape or not before.numel():
        return bool(now.shape == before.shape)
    usual = float(before.double().abs().nanmedian())
    slack = floor * usual if math.isfinite(usual) else 0.0
    return bool(torch.allclose(now.double(), before.double(), rtol=floor, atol=10 * slack, equal_nan=True))
