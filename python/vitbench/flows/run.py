"""`vitbench run`."""

from collections.abc import Mapping, Sequence

from vitbench.flows.entrants import entrants_of, stored_evidence
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure
from vitbench.flows.progress import Progress
from vitbench.flows.staleness import staleness
from vitbench.host import machine, results
from vitbench.host.parallel import in_parallel
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import Toolchain
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.formats import Format
from vitbench.records.manifest import Plan
from vitbench.records.result import RESULT_SCHEMA, Result


def select(store: ArtifactStore, plan: Plan, device: str = "auto", text: str = "") -> list[list[Evidence]]:
    """The cases asked for, by reference. Eager always comes along, for it is what they are held against."""
    on_device = [case for case in plan.cases if _is_on(case.reference.device, device)]
    if not on_device:
        exported = ", ".join(dict.fromkeys(case.reference.device for case in plan.cases))
        raise UsageError(
            f"The latest export into {store.shown} is for {exported}. Run `vitbench export --device {device}` first."
        )
    stored = stored_evidence(store, on_device)
    picked = [[each for each in cases if text.strip().lower() in each.id.lower()] for cases in stored]
    if not any(picked):
        raise UsageError(f"No case's id contains {text!r}. They look like {stored[0][-1].id}.")
    return [
        [cases[0], *(each for each in own if each is not cases[0])]
        for cases, own in zip(stored, picked, strict=True)
        if own
    ]


def _is_on(exported: str, asked: str) -> bool:
    """`cuda` stands for every GPU, and `cuda:0` for the first, which ids call `cuda`."""
    return asked in ("auto", exported.partition(":")[0]) or asked.removesuffix(":0") == exported


def note_stale(store: ArtifactStore, toolchain: Toolchain, selected: Sequence[Sequence[Evidence]]) -> None:
    """For a folder that was not exported just now."""
    _expect(toolchain, selected)

    def note(cases: Sequence[Evidence]) -> None:
        found = staleness(store, toolchain.workers, cases[0].case.reference, cases[0].reference)
        for evidence in cases:
            evidence.findings += [found] if found else []

    in_parallel(note, [cases for cases in selected if cases[0].obstacle is None], machine.default_jobs())


def _expect(toolchain: Toolchain, selected: Sequence[Sequence[Evidence]]) -> None:
    has_fx = any(each.case.target.format is Format.FX for cases in selected for each in cases)
    sources = (cases[0].case.reference.model.source for cases in selected)
    toolchain.workers.expect(sources, exports=False, loads_in_python=has_fx)
    toolchain.workers.prepare()


def run(
    store: ArtifactStore,
    toolchain: Toolchain,
    selected: Sequence[Sequence[Evidence]],
    options: MeasureOptions,
    progress: Progress,
) -> Result:
    groups = groups_of(store, toolchain, selected, options, progress)
    return result_of(toolchain, groups, measure(groups, options, progress), options)


def groups_of(
    store: ArtifactStore,
    toolchain: Toolchain,
    selected: Sequence[Sequence[Evidence]],
    options: MeasureOptions,
    progress: Progress,
) -> list[Group]:
    options.require_fit(cases[0].case for cases in selected)
    _expect(toolchain, selected)
    require_runner(toolchain, progress)
    return [
        Group.against_eager(entrants_of(store, toolchain, cases, options.threads), options.margin_percent)
        for cases in selected
    ]


def require_runner(toolchain: Toolchain, progress: Progress) -> None:
    if not toolchain.native.is_built:
        progress.phase("the runner's first build", 1)
        with progress.step(f"torch {toolchain.installation.torch}"):
            toolchain.native.ensure(toolchain.workers)


def result_of(
    toolchain: Toolchain, groups: Sequence[Group], speeds: Mapping[Comparison, Speed], options: MeasureOptions
) -> Result:
    rows = tuple(row for group in groups for row in group.rows(speeds))
    environment = toolchain.environment({row.device for row in rows}, options.threads, options.cuda_graphs)
    return Result(RESULT_SCHEMA, results.now(), environment, rows)
