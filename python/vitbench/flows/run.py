"""`vitbench run`."""

from collections.abc import Sequence

from vitbench.flows.entrants import entrants_of, stored_evidence
from vitbench.flows.measure import Group, MeasureOptions, measure
from vitbench.flows.progress import Progress
from vitbench.host import results
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import Toolchain
from vitbench.host.workers import Imported
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.manifest import Plan
from vitbench.records.result import RESULT_SCHEMA, Result


def select(store: ArtifactStore, plan: Plan, device: str = "auto", text: str = "") -> list[list[Evidence]]:
    """The cases asked for, by reference. Eager always comes along, for it is what they are held against."""
    on_device = [
        case
        for case in plan.cases
        if device in ("auto", case.reference.device, case.reference.device.partition(":")[0])
    ]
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


def run(
    store: ArtifactStore,
    toolchain: Toolchain,
    selected: Sequence[Sequence[Evidence]],
    options: MeasureOptions,
    progress: Progress,
) -> Result:
    prepare(toolchain, selected, progress)
    entrants = [entrants_of(store, toolchain, cases, options.threads) for cases in selected]
    return judge(toolchain, [Group.against_eager(own, options.margin_percent) for own in entrants], options, progress)


def prepare(toolchain: Toolchain, selected: Sequence[Sequence[Evidence]], progress: Progress) -> None:
    toolchain.workers.expect(cases[0].case.reference.model.source for cases in selected)
    toolchain.workers.prepare(Imported.MODELS, Imported.TORCH)
    if not toolchain.native.is_built:
        progress.phase("the runner's first build", 1)
        with progress.step(f"torch {toolchain.installation.torch}"):
            toolchain.native.ensure(toolchain.workers)


def judge(toolchain: Toolchain, groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> Result:
    speeds = measure(groups, options, progress)
    rows = tuple(row for group in groups for row in group.rows(speeds))
    return Result(
        RESULT_SCHEMA, results.now(), toolchain.environment({row.device for row in rows}, options.threads), rows
    )
