"""Looks names and patterns up among a library's models."""

import fnmatch

from vitbench import models
from vitbench.records.case import Model
from vitbench.records.errors import UsageError
from vitbench.records.job import CatalogueAnswer, CatalogueJob


def run(job: CatalogueJob) -> CatalogueAnswer:
    return CatalogueAnswer(tuple(map(_names, job.models)))


def _names(model: Model) -> tuple[str, ...]:
    """Returns the names of the library's models that a name or a glob pattern matches."""
    source = models.module_of(model.source)
    if not model.is_pattern:
        source.require_known(model.name)
        return (model.name,)
    if not (matches := fnmatch.filter(source.names(), model.name)):
        raise UsageError(
            f"No model matches {model.spec!r}. A pattern covers the whole name, as in '{model.source}:*vit*'."
        )
    return tuple(matches)
