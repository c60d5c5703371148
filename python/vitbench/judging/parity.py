"""Holds the checks of a case against its bounds, and says what they show."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vitbench.judging.bounds import Bound, beyond, bound_of, fixed
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check, Distance, Output, Stage
from vitbench.records.manifest import ModelFacts
from vitbench.records.result import Parity
from vitbench.records.words import Precision, listed

PLAIN_LEEWAY, SCATTER_LEEWAY = 2, 2
FLUKE_LEEWAY, FLUKE_SHARE = 2, 1 / 6


@dataclass(frozen=True)
class Rule:
    """What the outputs of one reference are held to."""

    facts: ModelFacts
    precision: Precision
    eager: Mapping[int, tuple[Output, ...]]
    bounds: tuple[Bound, ...]
    swapped: Mapping[int, tuple[Output, ...]] = field(default_factory=dict)
    band_leeway: float = 1
    may_stray: bool = False

    @classmethod
    def of(
        cls,
        facts: ModelFacts,
        precision: Precision,
        eager: Mapping[int, tuple[Output, ...]],
        slack: float = 0,
        swapped: Mapping[int, tuple[Output, ...]] | None = None,
    ) -> "Rule":
        """`slack` is how far one copy of eager lay from another, where that is beyond rounding."""
        if facts.copy_error > precision.floor:
            slack = max(slack, facts.copy_error)
        # `explain` may pick plain probes alone.
        setting = [probe for probe in eager if not facts.probes[probe].plain] or list(eager)
        bounds = tuple(
            bound_of(info, _column(eager, index), setting, precision, slack) for index, info in enumerate(facts.outputs)
        )
        if facts.fixed_allowed is not None and not slack:
            bounds = tuple(fixed(bound, facts.fixed_allowed) for bound in bounds)
        drawn = {probe: outputs for probe, outputs in (swapped or {}).items() if probe + 1 in setting}
        return cls(facts, precision, eager, bounds, drawn)

    def leeway(self, check: Check) -> float:
        """By how much the bound is widened for this check."""
        probe = self.facts.probes[check.probe]
        # Where kernels round differently in most calls, the worst of hundreds is further off than one call is.
        scatter = SCATTER_LEEWAY if check.differing_calls > check.calls / 10 else 1
        return scatter * (PLAIN_LEEWAY * probe.sensitivity if probe.plain else 1)

    def _blind_bounds(self) -> list[Bound]:
        return [
            bound
            for index, bound in enumerate(self.bounds)
            if bound.output.floating and bound.is_blind(_column(self.swapped, index))
        ]

    def doubts(self) -> list[Finding]:
        """Why no check could fail, if that is so."""
        floating = [bound for bound in self.bounds if bound.output.floating]
        if self.facts.copy_error > self.precision.floor:
            return [unrepeatable(self.facts.copy_error)]
        if overflowing := [bound for bound in self.bounds if not bound.eager_is_finite]:
            message = (
                f"In {self.precision}, eager's {overflowing[0].title.removeprefix('the ')} is not finite, or has "
                "another shape, and in a wider precision it is fine."
            )
            return [
                Finding(
                    Kind.EAGER_NONFINITE, message, "The model itself fails at this precision. Try bfloat16 or float32."
                )
            ]
        if not floating:
            message = "The model has no floating output, and equal labels can hide a wrong computation."
            return [Finding(Kind.BLIND_OUTPUT, message, "Return the scores as well.")]
        if len(self._blind_bounds()) == len(floating):
            return [_blind(max(floating, key=lambda bound: bound.output.variation / bound.allowed))]
        return []

    def caveats(self) -> list[Finding]:
        """What weakens the check without emptying it."""
        found = [_blind(bound) for bound in self._blind_bounds()]
        for bound in (bound for bound in self.bounds if bound.mostly_ties):
            message = f"Rounding alone changes so much of {bound.title} that only gross faults would show there."
            found.append(Finding(Kind.BLIND_OUTPUT, message, "Check it in float32 too."))
        if self.facts.stateful:
            message = "Eager answers one probe differently each time, so only the first calls are checked."
            found.append(
                Finding(Kind.STATEFUL, message, "If the model should have no state, look for a buffer that it updates.")
            )
        if self.facts.float64_problem is not None:
            message = f"The model does not run in float64, so float32 is taken as exact. {self.facts.float64_problem}"
            found.append(Finding(Kind.FLOAT32_TRUTH, message, "Take dtypes from the input, in place of a fixed one."))
        return found

    def summary(self, checks: Sequence[Check]) -> Parity | None:
        """The figures of the output that comes nearest to its bound, or goes furthest past it."""
        # What is right only by its leeway would show an error above what is allowed.
        shown = [check for check in checks if self.leeway(check) == 1 or self.fault(check)]
        measured = [
            (bound, distance) for check in shown for bound, distance in self._distances(check) if bound.output.floating
        ]
        if not measured:
            return None
        bound, worst = max(measured, key=lambda pair: pair[1].error / pair[0].allowed)
        peak_bound, peak = max(measured, key=lambda pair: pair[1].peak_error / pair[0].peak_allowed)
        own = [distance for other, distance in measured if other is bound]
        agreements = [distance.top1_agreement for distance in own if distance.top1_agreement is not None]
        return Parity(
            error=worst.error,
            allowed=bound.allowed,
            output=bound.output.name or None,
            eager_error=bound.eager_error,
            peak_error=peak.peak_error,
            peak_allowed=peak_bound.peak_allowed,
            max_abs_error=max(distance.max_abs_error for distance in own),
            cosine=min((distance.cosine for distance in own if distance.cosine is not None), default=None),
            top1_agreement=sum(agreements) / len(agreements) if agreements else None,
            images=sum(self._images(probe) for probe in {check.probe for check in checks if check.failure is None}),
        )

    def _images(self, probe: int) -> int:
        info = self.facts.probes[probe]
        return self.facts.images if info.timed_shape else info.shape[0]

    def fault(self, check: Check) -> str | None:
        """What is wrong with one call's outputs. Integers are left to `unequal`."""
        if check.failure is not None:
            return f"it raises: {check.failure}"
        expected = self.eager[check.probe]
        if len(check.outputs) != len(expected):
            return f"it returns {len(check.outputs)} outputs, where eager returns {len(expected)}"
        for bound, output, wanted in zip(self.bounds, check.outputs, expected, strict=True):
            if output.shape != wanted.shape and wanted.distance is not None:
                return f"{bound.title} has the shape {list(output.shape)}, where eager's has {list(wanted.shape)}"
            if not self._has_its_dtype(output, wanted):
                return f"{bound.title} is {output.dtype}, where eager's is {wanted.dtype}"
        excesses = (self._excess(bound, distance, check) for bound, distance in self._distances(check))
        return next(filter(None, excesses), None)

    def _has_its_dtype(self, output: Output, wanted: Output) -> bool:
        return output.dtype == wanted.dtype

    def _excess(self, bound: Bound, distance: Distance, check: Check) -> str | None:
        return beyond(bound, distance, self.leeway(check), check.probe, self.band_leeway, self.may_stray)

    def unequal(self, checks: Sequence[Check]) -> str | None:
        """Near-ties are counted over all probes, for one call may hold one label. Plain images are all ties."""
        counts: dict[Bound, dict[int, int]] = {}
        for check in checks:
            for bound, distance in self._distances(check):
                if not bound.output.floating and not self.facts.probes[check.probe].plain:
                    by_probe = counts.setdefault(bound, {})
                    by_probe[check.probe] = max(by_probe.get(check.probe, 0), distance.mismatches)
        for bound, by_probe in counts.items():
            if (count := sum(by_probe.values())) > bound.unequal_allowed:
                return f"{count} values of {bound.title} differ from eager's, and {bound.unequal_allowed} may"
        return None

    def _distances(self, check: Check) -> Iterator[tuple[Bound, Distance]]:
        if len(check.outputs) == len(self.bounds):
            for bound, output in zip(self.bounds, check.outputs, strict=True):
                if output.distance is not None and bound.eager_is_finite:
                    yield bound, output.distance

    def _are_flukes(self, faulty: Sequence[Check], checks: Sequence[Check]) -> bool:
        """A band's values may all move together, as a softmax's do. So rounding can take a rare answer further."""
        probes = {check.probe for check in faulty}
        rare = len(probes) <= FLUKE_SHARE * len({check.probe for check in checks})
        is_one_usual = len(probes) == 1 and not self.facts.probes[min(probes)].plain
        return rare and not any(map(replace(self, band_leeway=FLUKE_LEEWAY, may_stray=is_one_usual).fault, faulty))

    def wrong_output(self, checks: Sequence[Check]) -> Finding | None:
        """Says what was wrong and when, and what was right."""
        faults = [(check, fault) for check in checks if (fault := self.fault(check)) is not None]
        if not faults or self._are_flukes([check for check, _ in faults], checks):
            unequal = self.unequal(checks)
            return None if unequal is None else Finding(Kind.WRONG_OUTPUT, f"Wrong: {unequal}.", _EXPLAIN)
        wrong = {check.probe for check, _ in faults}
        right = {check.probe for check in checks} - wrong
        first, fault = faults[0]
        if not self.facts.probes[first.probe].timed_shape:
            message = (
                f"Wrong at {self._labels(wrong)}. "
                f"At {self._labels([first.probe])}, {fault.rstrip('.')}.\nRight at {self._labels(right)}."
            )
            remedy = (
                "The export fixed something that --dynamic promises to leave free. "
                "Leave out --dynamic, to get one file for each shape, or use another --format."
            )
            return Finding(Kind.WRONG_OUTPUT, message, remedy)
        if all(check.stage is Stage.REPLAY for check, _ in faults):
            message = f"Right when it is called, and wrong when it is replayed as a CUDA graph: {fault}."
            remedy = "Do not capture this file. A graph repeats the GPU's work only: look for a step on the CPU."
            return Finding(Kind.WRONG_OUTPUT, message, remedy)
        if all(self.facts.probes[probe].plain for probe in wrong) and right:
            message = f"Wrong on {self._labels(wrong)}: {self._worst(faults)}.\nRight on the other {len(right)} probes."
            remedy = (
                "Do not ship this file. Look for a branch on the input's values, of which tracing keeps one side, "
                "or a division by something that such an image makes zero."
            )
            return Finding(Kind.WRONG_OUTPUT, message, remedy)
        if first.calls > 1 and 0 < first.differing_calls < first.calls / 2:
            message = (
                f"Given the same input {first.calls} times, it gave another answer in {first.differing_calls} of "
                f"those calls, and a wrong one: {fault}."
            )
            remedy = "Do not ship this file. Look for state that it keeps, memory that is never set, or a race."
            return Finding(Kind.WRONG_OUTPUT, message, remedy)
        earlier = checks[: checks.index(first)]
        if any(check.probe == first.probe for check in earlier):
            when = "after warm-up" if first.stage is not Stage.FIRST_CALLS else "on a later one"
            remedy = (
                "It keeps state that eager does not, or the optimiser broke it. "
                "Look for a buffer that is written in place."
            )
            return Finding(Kind.WRONG_OUTPUT, f"Right on its first call, and wrong {when}: {fault}.", remedy)
        message = f"Wrong on {len(wrong)} of {len(wrong) + len(right)} probes: {self._worst(faults)}."
        images = [name for probe in sorted(wrong) for name in self.facts.probes[probe].user_images if name]
        if images and right:
            message += f"\nOf your images, those probes hold {listed(images, _MOST_NAMED)}."
        return Finding(Kind.WRONG_OUTPUT, message, _EXPLAIN)

    def _worst(self, faults: Sequence[tuple[Check, str]]) -> str:
        def excess(check: Check) -> float:
            return max((distance.error / bound.allowed for bound, distance in self._distances(check)), default=math.inf)

        return max(faults, key=lambda pair: excess(pair[0]))[1]

    def _labels(self, probes: Iterable[int]) -> str:
        return ", ".join(dict.fromkeys(self.facts.probes[probe].label for probe in sorted(probes)))


def _column(answers: Mapping[int, tuple[Output, ...]], index: int) -> dict[int, Output]:
    return {probe: outputs[index] for probe, outputs in answers.items()}


_MOST_NAMED = 4
_EXPLAIN = "Do not ship this file. `vitbench explain` names the first layer that differs."


def unrepeatable(error: float | None) -> Finding:
    return Finding(
        Kind.UNREPEATABLE,
        f"Two fresh copies of eager differ{f' by {error:.2g}' if error else ''}, which is more than rounding.",
        "If the model's code has changed, export again. "
        "Otherwise look for randomness that eval() and seeding do not stop.",
    )


def _blind(bound: Bound) -> Finding:
    return Finding(
        Kind.BLIND_OUTPUT,
        f"From image to image {bound.title} moves by {bound.output.variation:.2g}, and an error of {bound.allowed:.2g} "
        "is allowed, so a file that ignored its input would pass there.",
        "Use weights under which it responds, real images (--inputs), or float32.",
    )
