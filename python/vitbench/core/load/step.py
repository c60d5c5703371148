"""The step of `--callers` and `--soak`. One launch runs at a time, so that each has the whole machine."""

from collections.abc import Sequence
from dataclasses import replace

from vitbench.core import more_noise
from vitbench.core.checks.deciding import fault_under_load
from vitbench.core.checks.groups import so_far
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.launching.under_load import Load, Soak
from vitbench.core.load import leaks
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Kind
from vitbench.records.serving import Served, UnderLoad
from vitbench.records.words import RIGHT_VERDICTS
from vitbench.system import machine
from vitbench.system.progress import Progress

_SECONDS_WITHOUT_A_SOAK = 5.0
_SECONDS_FOR_FIGURES = 2.0
_SOAK = Soak(
    has_enough_calls=lambda stretches: leaks.would_show_a_leak(stretches, times_over=2),
    looks_like_a_leak=lambda stretches: bool(leaks.leaks(stretches)),
)


def put_under_load(
    launcher: Launcher, options: MeasureOptions, progress: Progress, groups: Sequence[Group]
) -> list[Group]:
    if options.callers is None and options.soak_seconds is None:
        return list(groups)
    # Eager comes last, because what the files did decides how long it must run.
    queues = [[case for case in [*group.cases.values()][::-1] if _answers_rightly(group, case)] for group in groups]
    if any(queues):
        progress.phase("Calling under load", sum(map(len, queues)), [case.id for queue in queues for case in queue])
    loaded = []
    for group, queue in zip(groups, queues, strict=True):
        done: list[Evidence] = []
        for evidence in queue:
            in_full = not evidence.case.is_eager or len(queue) == 1 or any(map(_has_leak, done))
            with progress.step(evidence.id):
                done.append(replace(evidence, under_load=_under_load(launcher, options, evidence, in_full)))
        loaded.append(group.updated(*done))
    return loaded


def _answers_rightly(group: Group, evidence: Evidence) -> bool:
    """Whether to put a case under load: it is right so far, or only reuses its output, whose harm the load shows."""
    judgement = so_far(group, evidence)
    kinds = {finding.kind for finding in judgement.findings}
    only_reuses = Kind.REUSES_OUTPUT in kinds and Kind.WRONG_OUTPUT not in kinds
    return evidence.key in group.loadables() and (judgement.verdict in RIGHT_VERDICTS or only_reuses)


def _has_leak(evidence: Evidence) -> bool:
    return evidence.under_load is not None and bool(leaks.leaks(evidence.under_load.together.stretches))


def _under_load(launcher: Launcher, options: MeasureOptions, evidence: Evidence, in_full: bool) -> UnderLoad:
    """Runs a case with all callers, and then with one, which shows whether a fault needs several callers.

    Without `in_full` it runs only long enough to give a throughput and a p99, and looks for no leak.
    """
    loadable, fault, callers = evidence.loadable, fault_under_load(evidence), options.callers or 1
    assert loadable is not None
    # Answers under load are not saved, so they cannot be compared again later.
    if failure := more_noise.measure_in_advance(launcher, evidence, timed_only=True):
        unserved = Served(callers, failure=failure)
        return UnderLoad(unserved, unserved)
    seconds = options.soak_seconds or _SECONDS_WITHOUT_A_SOAK
    brief = Load(callers=1, seconds=min(seconds, _SECONDS_FOR_FIGURES), is_wrong=lambda check: fault(check) is not None)
    soaks = in_full and options.soak_seconds is not None
    full = replace(brief, seconds=seconds, soak=_SOAK if soaks else None) if in_full else brief

    together = alone = launcher.serve(loadable, replace(full, callers=callers))
    if callers > 1:
        # Eager's soak is what a file's leak is compared with. If several callers cut it short, one caller repeats it.
        single = full if evidence.case.is_eager and together.failure is not None else brief
        spare_seconds = max(seconds, sum(stretch.wall_us for stretch in together.stretches) / 1e6)
        alone = launcher.serve(
            loadable, replace(single, least_calls=_calls_to_match(together), spare_seconds=spare_seconds)
        )
    return UnderLoad(together, alone, soaks, machine.cores_allowed())


def _calls_to_match(together: Served) -> int:
    """Returns how many calls one caller must survive for the fault with several callers to count as a race."""
    if together.failure is not None and not together.failure.cause.blameless:
        return together.calls + max((stretch.calls for stretch in together.stretches), default=0)
    return together.calls_until_fault or 0
