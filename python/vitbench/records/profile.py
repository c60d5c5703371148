"""Where the time of a call goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from vitbench.records.job import GpuUse, Job, Loadable
from vitbench.records.words import Word


class SlowCause(Word):
    """The known causes of a slow export."""

    UNFUSED_ATTENTION = "unfused_attention"
    SLOW_INTEGER_OPERATOR = "slow_integer_operator"
    SHAPE_ARITHMETIC = "shape_arithmetic"
    FALLBACK = "fallback"
    LAYOUT_COPIES = "layout_copies"
    RECOMPILING = "recompiling"


GENERATED_CODE = "(generated code)"
DIRECT_PRODUCT = "aten::addmm (called directly)"
"""A matrix product of which the profiler sees only the start."""
RESOLVING = "aten::resolve_conj"
"""The operator by which that start is known."""
BETWEEN_OPERATORS = "(between operators)"


@dataclass(frozen=True)
class ProfileStep:
    """One operator in a call, or the code between two."""

    operator: str
    time_us: float
    module: str | None = None
    """It is empty for the model's own `forward`, and None where the module is not known."""
    width: int | None = None
    """The length of the last axis of its output, which tells one matrix product from another."""
    parts: tuple[tuple[str, float], ...] = ()
    """The operators or kernels that its time consists of, each without those that it calls."""
    cause: SlowCause | None = None
    """Set where the format knows that this step is a cause of lost time."""
    dtype: str | None = None
    """The type of its first operand, where the profiler gives it."""
    is_inferred: bool = False
    """The file does not name the module, so it was inferred from the order of eager's operators."""


def undisturbed(calls: Sequence[Sequence[ProfileStep]]) -> list[ProfileStep]:
    """Returns the steps of the fastest call, each at its fastest in any call that ran the same operators.

    Other work interrupts every long call somewhere, and seldom the same step twice.
    """

    def operators(steps: Sequence[ProfileStep]) -> list[tuple[str, str | None]]:
        return [(step.operator, step.module) for step in steps if step.operator != BETWEEN_OPERATORS]

    def by_place(steps: Sequence[ProfileStep]) -> dict[object, ProfileStep]:
        counts = accumulate(step.operator != BETWEEN_OPERATORS for step in steps)
        return {(count, step.operator, step.module): step for count, step in zip(counts, steps, strict=True)}

    fastest = min(calls, key=lambda steps: sum(step.time_us for step in steps))
    alike = [by_place(steps) for steps in calls if operators(steps) == operators(fastest)]
    # A gap between operators that some call does not have was an interruption.
    places = (place for place in by_place(fastest) if all(place in steps for steps in alike))
    return [min((steps[place] for steps in alike), key=lambda step: step.time_us) for place in places]


@dataclass(frozen=True)
class Profile:
    """The steps of a call of a case and of eager, in order."""

    steps: tuple[ProfileStep, ...]
    eager_steps: tuple[ProfileStep, ...]


@dataclass(frozen=True)
class ProfileJob(Job):
    """Profiles a case and eager on one probe. It answers with a `Profile`."""

    module = "vitbench.core.profile.worker.profiling"

    loadable: Loadable
    probe: int
    trace: str
    threads: int
    compiler_cache: str

    @property
    def gpu_use(self) -> GpuUse:
        return GpuUse.TIMING


@dataclass(frozen=True)
class ModuleTime:
    """A module's time in one call, without its children's."""

    module: str
    time_us: float
    eager_time_us: float


@dataclass(frozen=True)
class Operator:
    """An operator on the CPU, or a kernel on a GPU, in one call of the case and one of eager."""

    name: str
    calls: float
    time_us: float
    eager_calls: float
    eager_time_us: float
