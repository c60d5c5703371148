"""Launches cases: screens them in rounds, confirms the suspects, and tries the hazards."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from vitbench.flows.group import Group
from vitbench.flows.progress import Progress
from vitbench.host import locks, machine, rounds, sensors
from vitbench.host.hazards import probe_hazards
from vitbench.host.launcher import Launcher
from vitbench.host.parallel import in_parallel
from vitbench.judge import speed
from vitbench.judge.speed import Comparison, Speed
from vitbench.records.case import Case
from vitbench.records.errors import Cause, UsageError
from vitbench.records.job import GpuUse, Mode
from vitbench.records.launch import Round, Seating

_MOST_CHECKS_AT_ONCE = 4


@dataclass(frozen=True)
class MeasureOptions:
    parity_only: bool = False
    rounds: int = speed.SCREENING_ROUNDS
    threads: int = 1
    margin_percent: float | None = None
    cuda_graphs: bool = False

    def __post_init__(self) -> None:
        if min(self.rounds, self.threads) < 1:
            raise UsageError("rounds and threads must be at least 1.")
        if self.threads > len(machine.cores()):
            raise UsageError(
                f"--threads {self.threads} needs as many cores, and there are {len(machine.cores())}. Give fewer."
            )

    def require_fit(self, cases: Iterable[Case]) -> None:
        if self.cuda_graphs and all(case.reference.device == "cpu" for case in cases):
            raise UsageError(
                "--cuda-graphs needs a GPU, and every case is on the CPU. Leave it out, or use --device cuda."
            )


def measure(groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> dict[Comparison, Speed]:
    """Fills in the entrants' evidence and the groups' rounds."""
    groups = [group for group in groups if group.launchers()]
    if options.parity_only:
        _check(groups, options, progress)
        _try_once(groups, progress)
        return {}
    screening = _screen(groups, options, progress)
    _try_once(groups, progress)
    return speed.decide(screening, _confirm(groups, screening, options, progress))


def _check(groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> None:
    def check(group: Group, key: str, launcher: Launcher) -> None:
        group.entrants[key].evidence.launches.clear()
        if not group.take_down(
            key, launcher.run(Mode.CHECK, cuda_graphs=options.cuda_graphs and group.may_capture(key))
        ):
            check(group, key, launcher)

    def is_starved(group: Group, key: str, _: Launcher) -> bool:
        failure = group.entrants[key].evidence.launches[0].failure
        return failure is not None and failure.cause is Cause.MEMORY

    todo = [(group, *each) for group in groups for each in group.launchers().items()]
    _side_by_side("parity", check, todo, progress)
    _side_by_side("parity, one at a time", check, [each for each in todo if is_starved(*each)], progress, at_once=1)


def _try_once(groups: Sequence[Group], progress: Progress) -> None:
    """What is asked of an artifact once, and not in every round."""

    def try_out(group: Group, key: str, launcher: Launcher) -> None:
        entrant = group.entrants[key]
        if entrant.untried_in_python:
            entrant.evidence.python_load = launcher.run(Mode.LOAD, from_python=True).failure
        entrant.evidence.hazards, entrant.evidence.hazards_cut_short = probe_hazards(launcher)

    todo = [
        (group, key, launcher)
        for group in groups
        for key, launcher in group.launchers().items()
        if launcher.artifact is not None and group.is_right(key)
    ]
    _side_by_side("hazards", try_out, todo, progress)


def _side_by_side(
    title: str,
    job: Callable[[Group, str, Launcher], None],
    todo: Sequence[tuple[Group, str, Launcher]],
    progress: Progress,
    at_once: int = _MOST_CHECKS_AT_ONCE,
) -> None:
    def shown(group: Group, key: str, launcher: Launcher) -> None:
        with progress.step(group.entrants[key].evidence.id):
            job(group, key, launcher)

    if todo:
        progress.phase(title, len(todo))
        in_parallel(lambda each: shown(*each), todo, min(at_once, machine.default_jobs()))


def _screen(groups: Sequence[Group], options: MeasureOptions, progress: Progress) -> dict[Comparison, list[float]]:
    progress.phase("screening rounds", len(groups) * options.rounds)
    ratios = {}
    for group in groups:
        played = _play(group, group.entrants, options.rounds, options, progress)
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
    return [(group, _play(group, own, count, options, progress)) for group, own in todo]


def _play(group: Group, keys: Collection[str], count: int, options: MeasureOptions, progress: Progress) -> list[Round]:
    before = len(group.rounds)
    for _ in range(count):
        with progress.step(group.label):
            group.rounds.append(_a_round(group, keys, options))
    return group.rounds[before:]


def _a_round(group: Group, keys: Collection[str], options: MeasureOptions) -> Round:
    """The first checks every probe, and measures energy. One in which a capture failed is played again."""
    alive = {key: launcher for key, launcher in group.launchers().items() if key in keys}
    first, cores = not group.rounds, machine.cores()
    starters = {
        key: functools.partial(
            launcher.start, Mode.TIME, brief=not first, cuda_graphs=options.cuda_graphs and group.may_capture(key)
        )
        for key, launcher in alive.items()
    }
    pairs = [(each.baseline, each.key) for each in group.comparisons if each.key in alive and each.baseline in alive]
    on_gpu = next((each for each in alive.values() if each.model.reference.device != "cpu"), None)
    gpu = on_gpu.toolchain.workers.gpu_lock(on_gpu.model.reference.device) if on_gpu else None
    with (
        gpu.held_for(GpuUse.TIMING) if gpu else contextlib.nullcontext(),
        sensors.watching(gpu.uuid) if gpu else contextlib.nullcontext() as card,
    ):
        one_process = gpu is not None and gpu.one_process
        venue = rounds.Venue(cores[-options.threads :], cores, locks.turns, card, len(group.rounds), one_process)
        played = rounds.play(starters, pairs, venue, Seating.TOGETHER if first else group.rounds[-1].seating)
    counted = [group.take_down(key, launch) for seated in played.groups for key, launch in seated.items()]
    return played if all(counted) else _a_round(group, keys, options)
