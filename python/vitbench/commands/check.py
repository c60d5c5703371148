"""`vitbench check`: files that vitbench did not make."""

from collections.abc import Sequence
from dataclasses import replace

from vitbench.commands.pipeline import Judged, Pipeline
from vitbench.judging.deciding import Decider
from vitbench.planning.cases import Request
from vitbench.records.case import Source
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile
from vitbench.trends.baseline import StoredNights


def check(
    pipeline: Pipeline, files: Sequence[UserFile], request: Request, baseline: StoredNights | None = None
) -> Result:
    judged = pipeline.judge(pipeline.prepare_files(files, request), Command.CHECK, baseline)
    if (outputs := _outputs_of_the_files(judged)) is None:
        return judged.result
    request = replace(request, flags=replace(request.flags, output=outputs))
    result = pipeline.judge(pipeline.prepare_files(files, request), Command.CHECK, baseline).result
    note = f"Checked with --output {','.join(outputs)}, which is what the file returns of the model's outputs."
    return replace(result, notes=(note, *result.notes))


def _outputs_of_the_files(judged: Judged) -> tuple[str, ...] | None:
    """The one `--output` that fits every file, where none was given.

    A model of transformers returns more than its exporters keep. A factory's outputs are the user's own choice, so a
    file that lacks one of those may have lost it.
    """
    fitting = set()
    for group in judged.groups:
        for file in (case for case in group.cases.values() if not case.case.is_eager):
            cause, model = Decider(file, group.eager_of(file), None).diagnosis, file.case.reference.model
            is_settled = cause is not None and cause.excuses and model.source is Source.HF and not model.outputs
            fitting.add(cause.outputs if cause and is_settled else ())
    return next(iter(fitting)) or None if len(fitting) == 1 else None
