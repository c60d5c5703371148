"""`vitbench releases`: each torch exports its own artifacts, and all take turns in the same rounds."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vitbench.flows import run
from vitbench.flows.entrants import stored_evidence
from vitbench.flows.export import export
from vitbench.flows.group import Group
from vitbench.flows.measure import MeasureOptions, measure
from vitbench.flows.progress import Progress
from vitbench.flows.workshop import Workshop
from vitbench.host import machine, results
from vitbench.host.environments import Channel, Environments, Torch, libraries_here
from vitbench.host.planning import Request, plan_cases
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.host.uv import Uv
from vitbench.host.workers import Workers
from vitbench.judge import releases as judge
from vitbench.judge import speed, verdicts
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.case import DEFAULT_MARGIN_PERCENT, Case
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Round
from vitbench.records.result import RESULT_SCHEMA, CaseResult, Command, Release, Result

CUDA_MARGIN_PERCENT = 2.0


@dataclass(frozen=True)
class Contender:
    """A torch that has made its exports."""

    torch: Torch
    shop: Workshop
    cases: Sequence[Case]


@dataclass(frozen=True)
class Contest:
    environments: Environments
    request: Request
    options: MeasureOptions
    timeout_seconds: float
    progress: Progress

    def install(self, torches: Sequence[Torch]) -> list[str]:
        """All of them first, so that a release which does not exist is refused before any export."""
        self.progress.phase("environments", len(torches))
        pythons = []
        for torch in torches:
            with self.progress.step(f"torch {torch}"):
                pythons.append(self.environments.python_of(torch))
        return pythons

    @contextlib.contextmanager
    def contenders(self, torches: Sequence[Torch]) -> Iterator[list[Contender]]:
        with contextlib.ExitStack() as stack:
            toolchains = [
                stack.enter_context(open_toolchain(python, self.timeout_seconds)) for python in self.install(torches)
            ]
            plans = [plan_cases(self.request, toolchain.resolve) for toolchain in toolchains]
            self.options.require_fit(plans[0])
            entered = []
            for torch, toolchain, plan in zip(torches, toolchains, plans, strict=True):
                store = ArtifactStore(toolchain.workers.scratch() / "artifacts")
                shop = Workshop(toolchain, store, self.progress, machine.default_jobs(spare=1))
                entered.append(Contender(torch, shop, [exported.case for exported in export(shop, plan)]))
            yield entered

    def play(self, contenders: Sequence[Contender], options: MeasureOptions) -> Result:
        own = [_groups_of(contender, options, self.progress) for contender in contenders]
        joint = {label: _joined([groups.get(label) for groups in own], options) for groups in own for label in groups}
        speeds = measure(list(joint.values()), options, self.progress)

        across = [
            {
                each.key.partition(" ")[2]: found
                for each, found in speeds.items()
                if (each.key, each.baseline) == _across(index, each)
            }
            for index in range(len(contenders))
        ]
        columns = []
        for index, (contender, groups) in enumerate(zip(contenders, own, strict=True)):
            rows = [
                row
                for label, group in groups.items()
                for row in _rows(index, group, joint[label], speeds, across[index])
            ]
            environment = contender.shop.toolchain.environment(
                {row.device for row in rows}, options.threads, options.cuda_graphs
            )
            ratios = {id: judge.ratio_of(found) for id, found in across[index].items()}
            columns.append(Release(_label(index, contenders), environment, tuple(rows), ratios))
        changes = tuple(judge.changes_across(columns, across))
        last = columns[-1]
        return Result(
            RESULT_SCHEMA,
            results.now(),
            last.environment,
            last.cases,
            Command.RELEASES,
            changes=changes,
            releases=tuple(columns),
        )


@contextlib.contextmanager
def open_contest(
    request: Request, options: MeasureOptions, timeout_seconds: float, progress: Progress
) -> Iterator[Contest]:
    machine.compiler()  # Its lack is better told before gigabytes are downloaded.
    with contextlib.closing(Workers(sys.executable, timeout_seconds)) as workers:
        environments = Environments(Uv(workers), workers.scratch(), libraries_here())
        yield Contest(environments, request, options, timeout_seconds, progress)


def compare_releases(contest: Contest, torches: Sequence[Torch]) -> Result:
    with contest.contenders(torches) as contenders:
        return contest.play(contenders, contest.options)


def _groups_of(contender: Contender, options: MeasureOptions, progress: Progress) -> dict[str, Group]:
    """--margin is about releases here, and leaves the margin against eager alone."""
    shop, against_eager = contender.shop, dataclasses.replace(options, margin_percent=None)
    selected = stored_evidence(shop.store, contender.cases)
    return {
        group.label: group for group in run.groups_of(shop.store, shop.toolchain, selected, against_eager, progress)
    }


def _key(index: int, id: str) -> str:
    return f"{index} {id}"


def _across(index: int, comparison: Comparison) -> tuple[str, str]:
    id = comparison.key.partition(" ")[2]
    return _key(index, id), _key(0, id)


def _joined(groups: Sequence[Group | None], options: MeasureOptions) -> Group:
    """One reference's groups, a release each, as one."""
    entrants, eager_of, comparisons = {}, {}, []
    for index, group in enumerate(groups):
        for id, entrant in group.entrants.items() if group else ():
            assert group is not None
            entrants[_key(index, id)], eager_of[_key(index, id)] = entrant, _key(index, group.eager_of[id])
            if index and _key(0, id) in entrants:
                usual = (
                    DEFAULT_MARGIN_PERCENT if entrant.evidence.case.reference.device == "cpu" else CUDA_MARGIN_PERCENT
                )
                margin = usual if options.margin_percent is None else options.margin_percent
                comparisons.append(Comparison(_key(index, id), _key(0, id), speed.limit_of(margin)))
        comparisons += [_keyed(index, each) for each in group.comparisons] if group else []
    return Group(entrants, eager_of, comparisons)


def _keyed(index: int, comparison: Comparison) -> Comparison:
    return Comparison(_key(index, comparison.key), _key(index, comparison.baseline), comparison.limit)


def _rows(
    index: int, group: Group, joint: Group, speeds: dict[Comparison, Speed], across: dict[str, Speed]
) -> Iterator[CaseResult]:
    rounds = [
        Round(
            tuple(
                {id: seated[key] for id in group.entrants if (key := _key(index, id)) in seated}
                for seated in played.groups
            ),
            played.seating,
        )
        for played in joint.rounds
    ]
    own = {each.key: speeds[_keyed(index, each)] for each in group.comparisons if _keyed(index, each) in speeds}
    for row in verdicts.judge_reference([entrant.evidence for entrant in group.entrants.values()], rounds, own):
        found = across.get(row.id)
        if found is not None and not found.slow and not found.cleared:
            message = (
                "Whether it is slower than in the first release is not settled: "
                f"it takes {judge.ratio_of(found).value:.3f}× the time."
            )
            doubt = Finding(Kind.INCONCLUSIVE, message, "Give more --rounds, or use a quieter machine.")
            row = dataclasses.replace(row, findings=(*row.findings, doubt))
        yield row


def _label(index: int, contenders: Sequence[Contender]) -> str:
    versions = [contender.shop.toolchain.installation.torch.partition("+")[0] for contender in contenders]
    label = versions[index] + (" (test)" if contenders[index].torch.channel is Channel.TEST else "")
    return f"{label} #{index + 1}" if versions.count(versions[index]) > 1 else label
