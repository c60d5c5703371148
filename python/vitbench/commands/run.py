"""`vitbench run`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vitbench.commands.observing import Observer
from vitbench.exporting import stored_cases
from vitbench.exporting.staleness import with_staleness
from vitbench.exporting.store import ArtifactStore
from vitbench.judging import latency
from vitbench.judging.groups import against_eager
from vitbench.measuring.launcher import Launcher
from vitbench.measuring.options import MeasureOptions
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Comparison
from vitbench.records.result import Change, Command, Result
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain, open_toolchain
from vitbench.trends import incomplete
from vitbench.trends.baseline import TO_ACCEPT, Baseline, StoredNights
from vitbench.trends.nights import CaseSummary, Night

_SINCE_THEN = f"Look at what changed on its first slow night. {TO_ACCEPT}"


@dataclass(frozen=True)
class RunRequest:
    store: ArtifactStore
    python: str
    timeout_seconds: float
    device: str = "auto"
    """`cuda` stands for every GPU."""
    text: str = ""
    baseline: StoredNights | None = None


def run(request: RunRequest, options: MeasureOptions, progress: Progress) -> Result:
    store = request.store
    with (
        store.reading() as plan,
        open_toolchain(request.python, request.timeout_seconds, store.workdir(plan)) as toolchain,
    ):
        if request.device != "auto":
            toolchain.resolve(request.device.removesuffix(":0"))
        selected = stored_cases.select(store, plan, request.device, request.text)
        options.require_fit(cases[0].case for cases in selected)
        stored_cases.start_importing(toolchain, selected)
        ready = stored_cases.ready_to_launch(
            store, toolchain, with_staleness(store, toolchain.workers, selected), progress
        )
        observer = Observer(Launcher([toolchain], options.threads), options, progress)
        return judge_night(observer, ready, Command.RUN, request.baseline, sum(map(len, selected)) < len(plan.cases))


def run_exported(
    store: ArtifactStore,
    toolchain: Toolchain,
    selected: Sequence[Sequence[Evidence]],
    options: MeasureOptions,
    progress: Progress,
) -> Result:
    """Of cases that were exported just now, and so cannot be stale."""
    ready = stored_cases.ready_to_launch(store, toolchain, selected, progress)
    return judge_night(Observer(Launcher([toolchain], options.threads), options, progress), ready, Command.RUN)


def judge_night(
    observer: Observer,
    ready: Sequence[Sequence[Evidence]],
    command: Command,
    stored: StoredNights | None = None,
    partial: bool = False,
) -> Result:
    """Holds each case against eager, and against the stored nights where there are any."""
    margin = observer.options.margin_percent
    groups = observer.observe([against_eager(cases, margin) for cases in ready])
    screened = replace(observer.result(groups, command), partial=partial)
    if stored is None:
        return screened

    if stored.accept and any(each.kind == Kind.STALE for case in screened.cases for each in case.findings):
        return replace(screened, notes=("Tonight is not accepted, because it is stale.",))
    baseline = Baseline.of(stored, screened.environment, DEFAULT_MARGIN_PERCENT if margin is None else margin)
    if stored.accept:
        return _accepted(screened, baseline)
    groups, slower = _confirmed_slower(observer, groups, screened, baseline)
    findings = {change.id: Finding(Kind.SLOWER, change.message, _SINCE_THEN) for change in slower}
    result = replace(screened, cases=observer.result(groups, command, findings).cases)
    tonight = Night.of(result)
    result = replace(result, changes=(*baseline.other_changes(tonight), *slower), notes=tuple(baseline.notes()))
    return incomplete.marked(result, *baseline.gaps(tonight))


def _accepted(result: Result, baseline: Baseline) -> Result:
    """It lists what is accepted with it, and none of that fails."""
    tonight = Night.of(result)
    slower = (baseline.slowdown(id, case, tonight.created) for id, case in tonight.cases.items())
    found = [*baseline.other_changes(tonight), *filter(None, slower)]
    listed = (replace(each, current=False) for each in found)
    return replace(result, accepted=True, changes=tuple(listed), notes=tuple(baseline.notes()))


def _confirmed_slower(
    observer: Observer, groups: Sequence[Group], screened: Result, baseline: Baseline
) -> tuple[list[Group], list[Change]]:
    """Only fresh rounds can make a case slower than the baseline."""
    rows = {row.id: row for row in screened.cases if baseline.is_suspect(row.id, CaseSummary.of(row))}
    suspects = [tuple(Comparison(id, id, baseline.margin) for id in group.cases if id in rows) for group in groups]
    confirmed, slower = observer.confirm(groups, suspects), []
    for group, own in zip(confirmed, suspects, strict=True):
        fresh = [taken for taken in group.rounds if taken.confirms == own]
        for id in (each.key for each in own):
            timing = latency.latency_of(id, group.eager_of(group.cases[id]).key, fresh, None, 1)
            summary = CaseSummary.of(replace(rows[id], latency=timing or rows[id].latency))
            if (slowdown := baseline.slowdown(id, summary, screened.created)) is not None:
                slower.append(slowdown)
    return confirmed, slower
