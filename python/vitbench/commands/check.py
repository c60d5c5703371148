"""`vitbench check`: files that vitbench did not make."""

from collections.abc import Sequence

from vitbench.commands.pipeline import Pipeline
from vitbench.planning.cases import Request
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile
from vitbench.trends.baseline import StoredNights


def check(
    pipeline: Pipeline, files: Sequence[UserFile], request: Request, baseline: StoredNights | None = None
) -> Result:
    return pipeline.judge(pipeline.prepare_files(files, request), Command.CHECK, baseline).result
