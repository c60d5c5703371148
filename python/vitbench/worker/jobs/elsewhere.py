"""Asks a file's format what it gives where its runtime computes in another precision."""

import importlib

from vitbench.records.inside import Elsewhere, ElsewhereJob
from vitbench.worker import models, probes
from vitbench.worker.structure import placed


def run(job: ElsewhereJob) -> Elsewhere:
    loadable, dtype = job.loadable, models.dtype_of(job.loadable.model.precision)
    contents = importlib.import_module(f"vitbench.formats.{loadable.format}.contents")
    every = (placed(probe.inputs, "cpu", dtype) for probe in probes.load(loadable.model.folder))
    found: Elsewhere = contents.elsewhere(loadable.file, loadable.calling, every)
    return found
