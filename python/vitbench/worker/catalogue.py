"""Looks names and patterns up among a library's models."""

import fnmatch

from vitbench import models
from vitbench.records.case import Model
from vitbench.records.errors import UsageError
from vitbench.records.job import CatalogueAnswer, CatalogueJob


def run(job: CatalogueJob) -> CatalogueAnswer:
    return CatalogueAnswer(tuple(map(_names, job.models)))


def _names(model: Model) -> tuple[str, ...]:
    source = models.module_of(model.source)
    if not model.is_pattern:
        source.require_known(model.name)
        return (model.name,)
    if not (found := fnmatch.filter(source.names(), model.name)):
        raise UsageError(
            f"No model matches {model.spec!r}. A pattern covers the whole name, as in '{model.source}:*vit*'."
        )
    return tuple(found)
