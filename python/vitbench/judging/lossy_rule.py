"""What is left of the parity rule for a case that differs from eager on purpose."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from vitbench.judging import hazards
from vitbench.judging.bounds import FACTOR, Bound, beyond
from vitbench.judging.parity import Rule
from vitbench.records.launch import Check, Distance, Output

_FLOATS = ("float32", "float16", "bfloat16")
_HAZARD_FACTOR, _REPEAT_FACTOR = 1.5, 1.25


@dataclass(frozen=True)
class LossyRule(Rule):
    """Form and finiteness on every probe, and no call that is far worse than the case's other calls."""

    least_errors: Mapping[tuple[Bound, int], float] = field(default_factory=dict)
    """By output and probe, among the case's own calls."""
    may_change_dtype: bool = False

    @classmethod
    def around(cls, rule: Rule, checks: Sequence[Check], may_change_dtype: bool) -> "LossyRule":
        least: dict[tuple[Bound, int], float] = {}
        for check in checks:
            for bound, distance in rule._distances(check):
                least[bound, check.probe] = min(distance.error, least.get((bound, check.probe), math.inf))
        return cls(**vars(rule), least_errors=least, may_change_dtype=may_change_dtype)

    def usual_error(self, bound: Bound) -> float:
        """The case's own, on the worst of the ordinary probes."""
        ordinary = (index for index, probe in enumerate(self.facts.probes) if probe.timed_shape and not probe.plain)
        return max((self.least_errors.get((bound, index), 0.0) for index in ordinary), default=0.0)

    def for_hazards(self) -> Rule:
        """A lossy error is not far below that of a scrambled input, so hazards get little room above it."""
        allowed = (_HAZARD_FACTOR / hazards.LEEWAY * self.usual_error(bound) for bound in self.bounds)
        return replace(self, bounds=tuple(map(_widened, self.bounds, allowed)))

    def unequal(self, checks: Sequence[Check]) -> str | None:
        """Labels may change. The budget speaks of the scores."""
        return None

    def _has_its_dtype(self, output: Output, wanted: Output) -> bool:
        return output.dtype == wanted.dtype or (self.may_change_dtype and {output.dtype, wanted.dtype} <= {*_FLOATS})

    def _excess(self, bound: Bound, distance: Distance, check: Check) -> str | None:
        own = max(self.usual_error(bound), self.least_errors.get((bound, check.probe), 0.0))
        return beyond(_widened(bound, FACTOR * own), distance, self.leeway(check))


@dataclass(frozen=True)
class RepeatRule(LossyRule):
    """For a lossy case under load. Another image's answer is not much worse than its own, so it gets little room."""

    most_errors: Mapping[tuple[Bound, int], float] = field(default_factory=dict)

    @classmethod
    def tightening(cls, rule: LossyRule, checks: Sequence[Check]) -> LossyRule:
        """Only a case that gave the same bits each time can be held so close."""
        if any(check.differing_calls for check in checks):
            return rule
        most: dict[tuple[Bound, int], float] = {}
        for check in checks:
            for bound, distance in rule._distances(check):
                most[bound, check.probe] = max(distance.error, most.get((bound, check.probe), 0.0))
        return cls(**vars(rule), most_errors=most)

    def _excess(self, bound: Bound, distance: Distance, check: Check) -> str | None:
        if (own := self.most_errors.get((bound, check.probe))) is None:
            return super()._excess(bound, distance, check)
        return beyond(_widened(bound, max(_REPEAT_FACTOR * own, self.leeway(check) * bound.allowed)), distance)


def _widened(bound: Bound, allowed: float) -> Bound:
    return replace(bound, allowed=max(bound.allowed, allowed), peak_allowed=math.inf, bands=None)
