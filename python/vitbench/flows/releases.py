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
from vitbench.flows.joint import Joint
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
from vitbench.records.case import Case
from vitbench.records.result import RESULT_SCHEMA, Command, Release, Result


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
        members: dict[str, dict[int, Group]] = {}
        for index, contender in enumerate(contenders):
            for group in _groups_of(contender, options, self.progress):
                members.setdefault(group.label, {})[index] = group
        joints = [Joint.of(own, options.margin_percent) for own in members.values()]
        speeds = measure([joint.group for joint in joints], options, self.progress)

        columns, across = [], []
        for index, contender in enumerate(contenders):
            own = [joint for joint in joints if index in joint.members]
            rows = tuple(row for joint in own for row in joint.rows(index, speeds))
            across.append({id: each for joint in own for id, each in joint.speeds_against_first(index, speeds).items()})
            devices = {row.device for row in rows}
            environment = contender.shop.toolchain.environment(devices, options.threads, options.cuda_graphs)
            ratios = {id: judge.ratio_of(found) for id, found in across[index].items()}
            columns.append(Release(_label(index, contenders), environment, rows, ratios))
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


def _groups_of(contender: Contender, options: MeasureOptions, progress: Progress) -> list[Group]:
    """--margin is about releases here, and leaves the margin against eager alone."""
    shop, against_eager = contender.shop, dataclasses.replace(options, margin_percent=None)
    selected = stored_evidence(shop.store, contender.cases)
    return run.groups_of(shop.store, shop.toolchain, selected, against_eager, progress)


def _label(index: int, contenders: Sequence[Contender]) -> str:
    versions = [contender.shop.toolchain.installation.torch.partition("+")[0] for contender in contenders]
    label = versions[index] + (" (test)" if contenders[index].torch.channel is Channel.TEST else "")
    return f"{label} #{index + 1}" if versions.count(versions[index]) > 1 else label
