"""`vitbench check`: files that vitbench did not make."""

from collections.abc import Sequence

from vitbench.commands.observing import Observer
from vitbench.commands.run import judge_night
from vitbench.exporting import stand_ins, user_files
from vitbench.exporting.context import ExportContext
from vitbench.exporting.store import ArtifactStore
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.cases import Request
from vitbench.records.case import Source
from vitbench.records.evidence import Evidence
from vitbench.records.result import Command, Result
from vitbench.records.user_file import UserFile
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain
from vitbench.trends.baseline import StoredNights


def check(
    toolchain: Toolchain,
    files: Sequence[UserFile],
    request: Request,
    options: MeasureOptions,
    progress: Progress,
    baseline: StoredNights | None = None,
) -> Result:
    ready = prepare(toolchain, files, request, options, progress)
    return judge_night(
        Observer(Launcher([toolchain], options.threads), options, progress), ready, Command.CHECK, baseline
    )


def prepare(
    toolchain: Toolchain, files: Sequence[UserFile], request: Request, options: MeasureOptions, progress: Progress
) -> list[list[Evidence]]:
    user_files.refuse_other_formats(files, request)
    store = ArtifactStore(toolchain.workers.scratch() / "references")
    context = ExportContext(toolchain, store, progress, machine.default_jobs())
    if not (model := request.models[0]).has_code:
        against = stand_ins.against_pairs if model.source is Source.PAIRS else stand_ins.against_old_file
        ready = against(context, files, request)
        options.require_fit(cases[0].case for cases in ready)
        return ready
    planned = user_files.plan_files(context, files, request)
    options.require_fit(case for _, case in planned)
    return user_files.ready_to_launch(context, planned)
