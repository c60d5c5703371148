"""Adds up a profile by module and by operator, in the time of a call as it was measured without the profiler."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vitbench.core.profile.placing import placed
from vitbench.records.profile import BETWEEN_OPERATORS, GENERATED_CODE, ModuleTime, Operator, Profile, ProfileStep


@dataclass(frozen=True)
class Times:
    steps: Sequence[ProfileStep]
    eager_steps: Sequence[ProfileStep]
    call_us: float
    eager_call_us: float

    @classmethod
    def of(cls, profile: Profile, call_us: float, eager_call_us: float) -> "Times":
        return cls(
            _fitted(placed(profile), call_us), _fitted(profile.eager_steps, eager_call_us), call_us, eager_call_us
        )

    def share(self, steps: Iterable[ProfileStep]) -> float:
        return sum(step.time_us for step in steps) / self.call_us

    @property
    def modules(self) -> tuple[ModuleTime, ...]:
        """The modules in the order of the time that they lose against eager."""
        times, eager_times = by_module(self.steps), by_module(self.eager_steps)
        rows = (
            ModuleTime(name, round(times[name], 2), round(eager_times[name], 2)) for name in {**eager_times, **times}
        )
        return tuple(sorted(rows, key=lambda row: row.eager_time_us - row.time_us))

    @property
    def operators(self) -> tuple[Operator, ...]:
        """The operators, or on a GPU the kernels, the costliest first."""
        (calls, times), (eager_calls, eager_times) = _by_operator(self.steps), _by_operator(self.eager_steps)
        rows = (
            Operator(name, calls[name], round(times[name], 2), eager_calls[name], round(eager_times[name], 2))
            for name in {**times, **eager_times}
        )
        return tuple(sorted(rows, key=lambda row: -max(row.time_us, row.eager_time_us)))


def by_module(steps: Iterable[ProfileStep]) -> defaultdict[str, float]:
    times = defaultdict[str, float](float)
    for step in steps:
        if step.module is not None:
            times[step.module] += step.time_us
    return times


def costliest_operator(steps: Iterable[ProfileStep]) -> str:
    times = defaultdict[str, float](float)
    for step in steps:
        times[step.operator] += step.time_us
    return max(times, key=times.__getitem__)


def _by_operator(steps: Iterable[ProfileStep]) -> tuple[Counter[str], defaultdict[str, float]]:
    calls, times = Counter[str](), defaultdict[str, float](float)
    for step in steps:
        for name, time_us in step.parts or [(step.operator, step.time_us)]:
            calls[name] += name not in (GENERATED_CODE, BETWEEN_OPERATORS)
            times[name] += time_us
    return calls, times


def _fitted(steps: Sequence[ProfileStep], call_us: float) -> list[ProfileStep]:
    """Scales steps that the profiler has lengthened down to one call. Time that they lack becomes a step of its own."""
    total_us = sum(step.time_us for step in steps)
    if total_us <= call_us:
        return [*steps, ProfileStep(BETWEEN_OPERATORS, call_us - total_us)]
    scale = call_us / total_us
    return [
        replace(
            step, time_us=step.time_us * scale, parts=tuple((name, time_us * scale) for name, time_us in step.parts)
        )
        for step in steps
    ]
