"""Turns the patterns of a request into the models that they match."""

import dataclasses

from vitbench.core.planning.cases import Request
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import CATALOGUED, Model
from vitbench.records.errors import Failure, UsageError
from vitbench.records.job import CatalogueAnswer, CatalogueJob
from vitbench.system.workers import Workers


def expand(request: Request, workers: Workers) -> Request:
    """Plain names are looked up too, so that a mistyped one is refused now and not in the night."""
    tables = request.suite.models if request.suite else ()
    named = [*request.models, *(model for model, _ in tables)]
    workers.expect(model.source for model in named)
    if not (asked := tuple(dict.fromkeys(model for model in named if model.source in CATALOGUED))):
        return request
    answer = workers.call(CatalogueJob(asked), CatalogueAnswer)
    if isinstance(answer, Failure):
        raise UsageError(f"{answer.reason} {answer.remedy or ''}".strip())
    matches: dict[Model, list[Model]] = {
        model: [parse_model(f"{model.source}:{name}") for name in names]
        for model, names in zip(asked, answer.names, strict=True)
    }
    tables = tuple((each, table) for model, table in tables for each in matches.get(model, [model]))
    return dataclasses.replace(
        request,
        models=tuple(dict.fromkeys(each for model in request.models for each in matches.get(model, [model]))),
        suite=request.suite and dataclasses.replace(request.suite, models=tables),
    )
