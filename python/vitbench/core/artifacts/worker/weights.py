"""Gathers the weights for a file whose loader finds none in it."""

from pathlib import Path

import torch

from vitbench.formats import worker_of
from vitbench.records.job import Done, WeightsJob
from vitbench.records.manifest import WEIGHTS_FILE


def run(job: WeightsJob) -> Done:
    model_weights = torch.load(Path(job.model.folder, WEIGHTS_FILE), weights_only=True, mmap=True)
    torch.save(worker_of(job.format).weights_for(job.file, job.facts, model_weights), job.destination)
    return Done()
