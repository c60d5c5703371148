"""`vitbench check`: files that vitbench did not make."""

from collections.abc import Sequence

from vitbench.core.pipeline.pipeline import BaselineStep, Pipeline
from vitbench.core.planning.cases import Request
from vitbench.features.check.without_model_code import against_old_file, against_pairs
from vitbench.records.case import Source
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile

_WITHOUT_MODEL_CODE = {Source.PAIRS: against_pairs, Source.OLD_FILE: against_old_file}


def check(
    pipeline: Pipeline, files: Sequence[UserFile], request: Request, baseline: BaselineStep | None = None
) -> Result:
    """Judges the user's files against the model, or against saved pairs or an older file in its place."""
    if (prepare := _WITHOUT_MODEL_CODE.get(request.models[0].source)) is None:
        ready = pipeline.prepare_files(files, request)
    else:
        ready = prepare(pipeline.context_for_files(files, request), files, request)
        pipeline.options.require_fit(cases[0].case for cases in ready)
    return pipeline.judge(ready, Command.CHECK, baseline).result
