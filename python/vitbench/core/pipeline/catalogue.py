"""Turns the patterns of a request into the models that they match."""

import dataclasses

from vitbench.core.planning.cases import Request
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import CATALOGUED, Model
from vitbench.records.errors import Failure, UsageError
from vitbench.records.job import CatalogueAnswer, CatalogueJob
from vitbench.system.workers import Workers


def expand(request: Request, workers: Workers) -> Request:
    """Expands the request's model patterns. Plain names are looked up too, so that a typo is refused at once."""
    tables = request.suite.models if request.suite else ()
    named = [*request.models, *(model for model, _ in tables)]
    workers.expect(model.source for model in named)
    if not (queries := tuple(dict.fromkeys(model for model in named if model.source in CATALOGUED))):
        return request
    answer = workers.call(CatalogueJob(queries), CatalogueAnswer)
    if isinstance(answer, Failure):
        raise UsageError(f"{answer.reason} {answer.remedy or ''}".strip())
    matches: dict[Model, list[Model]] = {
        model: [parse_model(f"{model.source}:{name}") for name in names]
        for model, names in zip(queries, answer.names, strict=True)
    }
    tables = tuple((match, table) for model, table in tables for match in matches.get(model, [model]))
    return dataclasses.replace(
        request,
        models=tuple(dict.fromkeys(match for model in request.models for match in matches.get(model, [model]))),
        suite=request.suite and dataclasses.replace(request.suite, models=tables),
    )
