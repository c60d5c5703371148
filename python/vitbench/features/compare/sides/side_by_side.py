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
from vitbench.features.compare.sides import answers as side_answers
from vitbench.features.compare.sides.changes import changes_across
from vitbench.records.case import Case, Reference, Size
from vitbench.records.evidence import Evidence, Group
from vitbench.records.result import RESULT_SCHEMA, Command, Release, Result
from vitbench.system import machine
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain


@dataclass(frozen=True)
class Side:
    """A torch, or a revision of the user's code, that has made its exports."""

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
    """Each is held against the first."""
    launcher = Launcher([each.toolchain for each in sides], options.threads)
    groups = Observer(launcher, options, progress).observe(_groups(sides, options, progress))
    rows, speeds = rows_of(groups), speeds_of(groups)
    cases = [each for group in groups for each in group.cases.values()]
    by_pair = {(comparison.key, comparison.baseline): speed for comparison, speed in speeds.items()}
    columns, against_first, workers = [], [], [side.toolchain.workers for side in sides]
    models: list[side_answers.Models] = []
    for index, label in enumerate(labels):
        own = [each for each in cases if each.release == index]
        sketched = {each.id: each.loadable.model for each in own if each.loadable and rows[each.key].answers}
        first = models[0] if models else {}
        models.append(side_answers.with_shared_weights(first, sketched, [workers[0], workers[index]], progress))
        for each in (each for each in own if each.id in sketched):
            rows[each.key] = replace(rows[each.key], answers=models[index][each.id].facts.sketch)
        against_first.append({each.id: by_pair[each.key, each.id] for each in own if (each.key, each.id) in by_pair})
        environment = launcher.environment({each.case.reference.device for each in own}, options.cuda_graphs, index)
        ratios = {id: speed.ratio for id, speed in against_first[index].items()}
        columns.append(Release(label, environment, tuple(rows[each.key] for each in own), ratios))
    ends = [workers[0], workers[-1]]
    changes = [
        side_answers.with_its_module(each, models[0], models[-1], ends)
        for each in changes_across(columns, against_first)
    ]
    return Result(
        RESULT_SCHEMA,
        results.now(),
        columns[-1].environment,
        columns[-1].cases,
        command,
        changes=tuple(changes),
        releases=tuple(columns),
    )


def _groups(sides: Sequence[Side], options: MeasureOptions, progress: Progress) -> list[Group]:
    """One for each reference, with its cases on every side."""
    prepared = [Pipeline(side.toolchain, options, progress).prepare_exported(side.store, side.cases) for side in sides]
    sizes = {cases[0].case.reference: cases[0].reference.size for own in prepared for cases in own if cases[0].facts}
    by_reference: dict[str, list[list[Evidence]]] = {}
    for index, own in enumerate(prepared):
        for cases in ([_with_a_size(each, sizes) for each in cases] for cases in own):
            by_reference.setdefault(cases[0].id, []).append([each.in_release(index) for each in cases])
    return [across_releases(own, options.margin_percent) for own in by_reference.values()]


def _with_a_size(evidence: Evidence, sizes: Mapping[Reference, Size]) -> Evidence:
    """A model that could not be built has no size of its own. It takes another side's, so that the ids agree."""
    if evidence.facts is not None or (size := sizes.get(evidence.case.reference)) is None:
        return evidence
    return replace(evidence, id=evidence.case.id(size), reference=replace(evidence.reference, size=size))
