"""Launches cases: screens them in rounds, confirms the suspects, and tries the hazards."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from filelock import FileLock

from vitbench.flows.entrants import Entrant
from vitbench.flows.progress import Progress
from vitbench.host import files, machine, rounds
from vitbench.host.launches import Launcher
from vitbench.host.parallel import in_parallel
from vitbench.judge import speed, verdicts
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.case import DEFAULT_MARGIN_PERCENT
from vitbench.records.errors import Cause, UsageError
from vitbench.records.job import Mode
from vitbench.records.launch import Round, Seating
from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict

_MOST_CHECKS_AT_ONCE = 4


@dataclass(frozen=True)
class MeasureOptions:
    parity_only: bool = False
    rounds: int = speed.SCREENING_ROUNDS
    threads: int = 1
    margin_percent: float | None = None

    def __post_init__(self) -> None:
        if min(self.rounds, self.threads) < 1:
            raise UsageError("rounds and threads must be at least 1.")
        if self.threads > len(machine.cores()):
            raise UsageError(
                f"--threads {self.threads} needs as many cores, and there are {len(machine.cores())}. Give fewer."
            )


@dataclass
class Group:
    """Launches that take turns with each other."""

    entrants: Mapping[str, Entrant]
    eager_of: Mapping[str, str]
    """The key of the eager case that each is held against."""
    comparisons: Sequence[Comparison]
    rounds: list[Round] = field(default_factory=list)

    @classmethod
    def against_eager(cls, entrants: Sequence[Entrant], margin_percent: float | None) -> "Group":
        """Of one reference, with eager first."""
        eager, comparisons = entrants[0].evidence.id, []
        for evidence in (entrant.evidence for entrant in entrants[1:]):
            margins = (margin_percent, evidence.case.margin_percent, DEFAULT_MARGIN_PERCENT)
            margin = next(margin for margin in margins if margin is not None)
            comparisons.append(Comparison(evidence.id, eager, speed.limit_of(margin, evidence.case.min_speedup)))
        by_id = {entrant.evidence.id: entrant for entrant in entrants}
        return cls(by_id, dict.fromkeys(by_id, eager), comparisons)

    @property
    def label(self) -> str:
        return next(iter(self.entrants.values())).evidence.id.replace("/eager/", "/")

    def launchers(self) -> dict[str, Launcher]:
        """Of the cases that no launch has failed yet."""
        return {
            key: entrant.launcher
            for key, entrant in self.entrants.items()
            if entrant.launcher is not None and not any(launch.failure for launch in entrant.evidence.launches)
        }

    def is_right(self, key: str) -> bool:
        return (
            verdicts.rule_on(self.entrants[key].evidence, self.entrants[self.eager_of[key]].evidence).verdict
            is Verdict.OK
        )

    def rows(self, speeds: Mapping[Comparison, Speed]) -> list[CaseResult]:
        by_id = {comparison.key: speeds[comparison] for comparison in self.comparisons if comparison in speeds}
        return verdicts.judge_reference([entrant.evidence for entrant in self.entrants.values()], self.rounds, by_id)


def measure(groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> dict[Comparison, Speed]:
    """Fills in the entrants' evidence and the groups' rounds."""
    groups = [group for group in groups if group.launchers()]
    if options.parity_only:
        _check(groups, progress)
        _try_once(groups, progress)
        return {}
    screening = _screen(groups, options, progress)
    _try_once(groups, progress)
    return speed.decide(screening, _confirm(groups, screening, options, progress))


def _check(groups: Sequence[Group], progress: Progress) -> None:
    def check(entrant: Entrant, launcher: Launcher) -> None:
        with progress.step(entrant.evidence.id):
            entrant.evidence.launches[:] = [launcher.run(Mode.CHECK)]

    todo = [(group.entrants[key], launcher) for group in groups for key, launcher in group.launchers().items()]
    _side_by_side("parity", check, todo, progress)
    starved = [
        pair for pair in todo if (failure := pair[0].evidence.launches[0].failure) and failure.cause is Cause.MEMORY
    ]
    _side_by_side("parity, one at a time", check, starved, progress, at_once=1)


def _try_once(groups: Sequence[Group], progress: Progress) -> None:
    """What is asked of an artifact once, and not in every round."""

    def try_out(entrant: Entrant, launcher: Launcher) -> None:
        with progress.step(entrant.evidence.id):
            if entrant.untried_in_python:
                entrant.evidence.python_load = launcher.run(Mode.LOAD, from_python=True).failure
            entrant.evidence.hazards = launcher.probe_hazards()

    todo = [
        (group.entrants[key], launcher)
        for group in groups
        for key, launcher in group.launchers().items()
        if launcher.artifact is not None and group.is_right(key)
    ]
    _side_by_side("hazards", try_out, todo, progress)


def _side_by_side(
    title: str,
    job: Callable[[Entrant, Launcher], None],
    todo: Sequence[tuple[Entrant, Launcher]],
    progress: Progress,
    at_once: int = _MOST_CHECKS_AT_ONCE,
) -> None:
    if todo:
        progress.phase(title, len(todo))
        in_parallel(lambda pair: job(*pair), todo, min(at_once, machine.default_jobs()))


def _screen(groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> dict[Comparison, list[float]]:
    progress.phase("screening rounds", len(groups) * options.rounds)
    ratios = {}
    for group in groups:
        played = _play(group, group.entrants, options.rounds, options.threads, progress)
        ratios.update({comparison: speed.log_ratios(played, comparison) for comparison in group.comparisons})
    return ratios


def _confirm(
    groups: Sequence[Group], screening: Mapping[Comparison, list[float]], options: MeasureOptions, progress: Progress
) -> dict[Comparison, list[float]]:
    def suspects_in(group: Group) -> list[Comparison]:
        beyond = [each for each in group.comparisons if speed.is_suspect(screening[each], each.limit)]
        return [each for each in beyond if group.is_right(each.key) and group.is_right(each.baseline)]

    suspects = [suspects_in(group) for group in groups]
    keys = {key for own in suspects for each in own for key in (each.key, each.baseline)}
    fresh = [played for _, own in play_again(groups, keys, options, progress) for played in own]
    return {comparison: speed.log_ratios(fresh, comparison) for own in suspects for comparison in own}


def play_again(
    groups: Sequence[Group], keys: Collection[str], options: MeasureOptions, progress: Progress
) -> list[tuple[Group, list[Round]]]:
    """Confirming rounds for these cases, each beside its eager."""
    todo = [
        (group, {each for key in group.entrants if key in keys for each in (key, group.eager_of[key])})
        for group in groups
    ]
    todo = [(group, own) for group, own in todo if own]
    count = max(speed.CONFIRMING_ROUNDS, options.rounds)
    if todo:
        progress.phase("confirming rounds", len(todo) * count)
    for workers in {launcher.toolchain.workers for group, _ in todo for launcher in group.launchers().values()}:
        workers.renew()
    return [(group, _play(group, own, count, options.threads, progress)) for group, own in todo]


def _play(group: Group, keys: Collection[str], count: int, threads: int, progress: Progress) -> list[Round]:
    cores, before = machine.cores(), len(group.rounds)
    # One lock for the machine: two runs would take their turns on the same cores, whatever their devices.
    venue = rounds.Venue(cores[-threads:], cores, functools.partial(FileLock, files.cache_folder() / "timing.lock"))
    for _ in range(count):
        with progress.step(group.label):
            alive = {key: launcher for key, launcher in group.launchers().items() if key in keys}
            starters = {
                key: functools.partial(launcher.start, Mode.TIME, brief=bool(group.rounds))
                for key, launcher in alive.items()
            }
            pairs = [
                (each.baseline, each.key) for each in group.comparisons if each.key in alive and each.baseline in alive
            ]
            played = rounds.play(starters, pairs, venue, group.rounds[-1].seating if group.rounds else Seating.TOGETHER)
        group.rounds.append(played)
        for key, launch in (item for seated in played.groups for item in seated.items()):
            group.entrants[key].evidence.launches.append(launch)
    return group.rounds[before:]
