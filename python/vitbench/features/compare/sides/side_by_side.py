"""What `releases` and `diff` share: each side exports its own files, and all take turns in the same rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.checks.groups import across_releases, speeds_of
from vitbench.core.checks.rows import rows_of
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.export import export
from vitbench.core.pipeline.observing import Observer
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.results import files as results
from vitbench.features.compare.changes import in_speed
from vitbench.features.compare.sides import answers as side_answers
from vitbench.features.compare.sides.changes import changes_across, version_of
from vitbench.features.compare.sides.growth import with_what_grew
from vitbench.records.case import Case, Reference, Size
from vitbench.records.evidence import Evidence, Group
from vitbench.records.result import RESULT_SCHEMA, CaseResult, Change, Command, Release, Result, Shift
from vitbench.records.words import RIGHT_VERDICTS
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain


@dataclass(frozen=True)
class Side:
    """A torch release, or a revision of the user's code, with its exported artifacts."""

    toolchain: Toolchain
    store: ArtifactStore
    cases: Sequence[Case]

    @classmethod
    def exported(cls, toolchain: Toolchain, plan: Sequence[Case], progress: Progress) -> "Side":
        store = ArtifactStore(toolchain.workers.scratch() / "artifacts")
        exports = export(ExportContext(toolchain, store, progress, machine.default_jobs(spare=1)), plan)
        return cls(toolchain, store, [exported.case for exported in exports])


def compare_sides(
    sides: Sequence[Side], labels: Sequence[str], options: MeasureOptions, progress: Progress, command: Command
) -> Result:
    """Checks and times all sides in the same rounds, and compares each with the first."""
    launcher = Launcher([side.toolchain for side in sides], options.threads)
    groups = Observer(launcher, options, progress).observe(_groups(sides, options, progress))
    rows, speeds = rows_of(groups), speeds_of(groups)
    cases = [case for group in groups for case in group.cases.values()]
    by_pair = {(pair.key, pair.baseline): speed for pair, speed in speeds.items() if pair.shape is None}
    columns, against_first, workers = [], [], [side.toolchain.workers for side in sides]
    models: list[side_answers.Models] = []
    for index, label in enumerate(labels):
        side_cases = [case for case in cases if case.release == index]
        sketched = {case.id: case.loadable.model for case in side_cases if case.loadable and rows[case.key].answers}
        first = models[0] if models else {}
        models.append(side_answers.with_shared_weights(first, sketched, [workers[0], workers[index]], progress))
        for case in (case for case in side_cases if case.id in sketched):
            rows[case.key] = replace(rows[case.key], answers=models[index][case.id].facts.sketch)
        against_first.append(
            {case.id: by_pair[case.key, case.id] for case in side_cases if (case.key, case.id) in by_pair}
        )
        environment = launcher.environment(
            {case.case.reference.device for case in side_cases}, options.cuda_graphs, index
        )
        ratios = {id: speed.ratio for id, speed in against_first[index].items()}
        columns.append(Release(label, environment, tuple(rows[case.key] for case in side_cases), ratios))
    ends = [workers[0], workers[-1]]
    changes = [
        side_answers.with_first_differing_module(change, models[0], models[-1], ends)
        for change in changes_across(columns, against_first)
    ]
    changes = _with_slowdowns_explained(launcher, groups, rows, columns, changes, progress)
    return Result(
        RESULT_SCHEMA,
        results.now(),
        columns[-1].environment,
        columns[-1].cases,
        command,
        changes=tuple(changes),
        releases=tuple(columns),
    )


def _with_slowdowns_explained(
    launcher: Launcher,
    groups: Sequence[Group],
    rows: Mapping[str, CaseResult],
    columns: Sequence[Release],
    changes: Sequence[Change],
    progress: Progress,
) -> list[Change]:
    """Adds the slowdowns that show only at a case's largest shape, and profiles both sides of every slowdown."""
    cases = {key: case for group in groups for key, case in group.cases.items()}
    slower = {change.id: change for change in changes if change.change == Shift.SLOWER}
    explained: dict[str, Change] = {}
    for pair, speed in speeds_of(groups).items():
        before, after = cases[pair.baseline], cases[pair.key]
        are_right = all(rows[key].verdict in RIGHT_VERDICTS for key in (pair.baseline, pair.key))
        if speed.slow and are_right and before.release != after.release and after.id not in explained:
            where = f" at its largest shape, {pair.shape}" if pair.shape else ""
            how = f" of {columns[0].label}{where}{speed.ratio.interval_text}"
            change = slower.get(after.id) or in_speed(
                after.id, speed.log_ratio, version_of(columns[after.release]), how
            )
            progress.phase(f"Profiling both sides of {after.id}", 0)
            sides = [(case, rows[case.key]) for case in (before, after)]
            explained[after.id] = with_what_grew(launcher, change, sides, pair.shape)
    return [*(change for change in changes if change.change != Shift.SLOWER), *{**slower, **explained}.values()]


def _groups(sides: Sequence[Side], options: MeasureOptions, progress: Progress) -> list[Group]:
    """Groups the cases that are timed together: those of one model, batch and size, from every side.

    Each case notes its side's index as its `release`.
    """
    prepared = [Pipeline(side.toolchain, options, progress).prepare_exported(side.store, side.cases) for side in sides]
    sizes = {
        cases[0].case.reference: cases[0].reference.size
        for by_model in prepared
        for cases in by_model
        if cases[0].facts
    }
    by_reference: dict[str, list[list[Evidence]]] = {}
    for index, by_model in enumerate(prepared):
        for cases in ([_with_a_size(case, sizes) for case in cases] for cases in by_model):
            by_reference.setdefault(cases[0].id, []).append([case.in_release(index) for case in cases])
    return [
        across_releases(by_side, options.margin_percent, must_beat_eager=options.sides_must_beat_eager)
        for by_side in by_reference.values()
    ]


def _with_a_size(evidence: Evidence, sizes: Mapping[Reference, Size]) -> Evidence:
    """A model that could not be built has no size of its own. It takes another side's, so that the ids agree."""
    if evidence.facts is not None or (size := sizes.get(evidence.case.reference)) is None:
        return evidence
    return replace(evidence, id=evidence.case.id(size), reference=replace(evidence.reference, size=size))
