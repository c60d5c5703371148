"""Asks a user's file what it was made for, and finds the imports without which it does not load."""

import contextlib
import dataclasses
import importlib
import sys
from pathlib import Path

from vitbench.formats import worker_of
from vitbench.models import from_factory
from vitbench.records.case import Model, Source
from vitbench.records.job import InspectionJob
from vitbench.records.user_file import FileFacts


def run(job: InspectionJob) -> FileFacts:
    """Inspects the file, importing one more candidate module after each failure until it loads."""
    from_factory.make_importable(job.model)
    untried = [*job.facts.libraries, *_factory_module(job.model)] if job.facts.libraries else []
    imported: list[str] = []
    while True:
        try:
            facts: FileFacts = worker_of(job.format).inspect(job.file, job.facts)
        except Exception:
            if (name := _import_next(untried)) is None:
                raise
            imported.append(name)
        else:
            return dataclasses.replace(facts, imports=tuple(imported))


def _factory_module(model: Model) -> list[str]:
    """Returns the factory's module, if any, since it may register types and operators under any name."""
    if model.location is None:
        return []
    return [Path(model.location).stem if model.source is Source.FILE else model.location]


def _import_next(names: list[str]) -> str | None:
    """Takes names off the list until one is newly imported."""
    while names:
        if (name := names.pop(0)) not in sys.modules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
                return name
    return None
