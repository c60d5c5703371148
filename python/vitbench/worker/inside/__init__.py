"""Looks inside a saved file. One module a format, each with `open_file`, which gives an `Opened`."""

import importlib

from vitbench.records.inside import HooksJob, InsideJob
from vitbench.worker.inside.opened import Opened
from vitbench.worker.models import from_factory


def open_file(job: HooksJob | InsideJob) -> Opened:
    reference = job.model.reference
    from_factory.make_importable(reference.model)
    for name in job.calling.imports:
        importlib.import_module(name)
    opened: Opened = importlib.import_module(f"{__name__}.{job.format}").open_file(
        job.file, reference.device, job.calling
    )
    return opened
