"""How near an answer must come. Launches, timed calls, load, hazards, `explain` and `ship` all ask `assess`.

docs/method.md gives the reasons.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vitbench.formats import FORMATS
from vitbench.records.accuracy import Scores
from vitbench.records.answers import Answers, Due, OutputInfo, ProbeInfo
from vitbench.records.case import Budget
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.launch import Check, Distance, ImageDistance, Output, Stage
from vitbench.records.limits import (
    MAX_NORM_CHANGE,
    NEARLY_CONSTANT_COSINE,
    NEGLIGIBLE_ERROR,
    rms_limit,
    share_of_limit,
    worst_limit,
)
from vitbench.records.words import cosine_text, factor_text

_FLOATS = {"float32", "float16", "bfloat16"}
# An exact float32 file meets a cosine of 1.
ROUNDING_OF_A_COSINE = 1e-9
# Above this cosine with one constant answer, a map is nearly constant. Below that variation, it is constant.
_LEAST_VARIATION = 1e-4


@dataclass(frozen=True)
class Assessment:
    ratio: float = 0.0
    """The share of its limit that the answer reaches. Above 1, it is wrong."""
    where: int | None = None
    """Which output. None for the answer as a whole."""
    why: str = ""
    kind: Kind = Kind.WRONG_OUTPUT
    provisional: bool = False
    """The noise was only a lower bound, so a ratio above 1 does not yet show that the answer is wrong."""

    @property
    def is_wrong(self) -> bool:
        return self.ratio > 1 and not self.provisional

    @property
    def needs_more_noise(self) -> bool:
        return self.ratio > 1 and self.provisional


def worst(assessments: Iterator[Assessment]) -> Assessment:
    return max(assessments, key=lambda each: (each.is_wrong, each.ratio), default=Assessment())


@dataclass(frozen=True)
class Exact:
    """Each value may be off by a few times its noise."""

    answers: Answers

    def probe_of(self, check: Check) -> ProbeInfo:
        return (self.answers.hazards if check.stage is Stage.HAZARDS else self.answers.probes)[check.probe]

    def assess(self, check: Check) -> Assessment:
        if check.failure is not None:
            return Assessment(math.inf, None, f"it raises: {check.failure}")
        if len(check.outputs) != len(self.answers.outputs):
            why = f"it returns {len(check.outputs)} outputs, where eager returns {len(self.answers.outputs)}"
            return Assessment(math.inf, None, why)
        return worst(self.assess_output(check, index) for index in range(len(check.outputs)))

    def assess_output(self, check: Check, index: int) -> Assessment:
        probe, info, output = self.probe_of(check), self.answers.outputs[index], check.outputs[index]
        if (due := probe.due[index]) is None:
            return Assessment()
        if output.distance is None:
            why = f"{info.title} has the shape {list(output.shape)}, where eager's has {list(due.shape)}"
        elif not self._has_its_dtype(output, due):
            why = f"{info.title} is {output.dtype}, where eager's is {due.dtype}"
        elif not info.is_finite:  # Eager itself fails there, which makes the case unverifiable.
            return Assessment()
        elif info.floating and output.distance.mismatches:
            why = (
                f"{info.title} is NaN or infinite in other places than the exact answer, "
                f"at {output.distance.mismatches} values"
            )
        else:
            return self._of_values(probe, index, due, output.distance)
        return Assessment(math.inf, index, why)

    def _has_its_dtype(self, output: Output, due: Due) -> bool:
        return output.dtype == due.dtype

    def _of_values(self, probe: ProbeInfo, index: int, due: Due, distance: Distance) -> Assessment:
        ratio, info = (
            share_of_limit(distance.rms, distance.worst, distance.mismatches, due.values),
            self.answers.outputs[index],
        )
        if ratio <= 1:
            return Assessment(ratio, index)
        if distance.mismatches:
            why = f"{distance.mismatches} values of {info.title} differ from eager's where there is no tie"
        elif distance.rms > rms_limit(due.values):
            why = (
                f"{info.title} has an error of {distance.error:.2g}. Its values are off by {factor_text(distance.rms)} "
                f"times their rounding noise, and {rms_limit(due.values):.2g} times is allowed"
            )
        else:
            why = (
                f"a value of {info.title} is off by {factor_text(distance.worst)} times its rounding noise, "
                f"and {worst_limit(due.values):.2g} times is allowed"
            )
        return Assessment(ratio, index, why, provisional=distance.provisional)

    def excess(self, check: Check) -> float:
        """How many times its likely limit the largest error is. That limit is an estimate, and decides no verdict."""
        pairs = zip(check.outputs, self.probe_of(check).due, strict=False)
        return max(
            (own.distance.error / due.allowed for own, due in pairs if own.distance and due and due.allowed), default=0
        )


@dataclass(frozen=True)
class WithinBudget(Exact):
    """On the user's images, each output keeps its direction and its size. On any, it does better than zeros.

    Labels and top classes are shares of all the images, which `core/parity/budget.py` adds up.
    """

    budget: Budget | None = None
    """None for a lossy case that was given none. It can then be exact or broken, and else is not judged."""
    why_lossy: str | None = None

    held_exactly: frozenset[int] = frozenset()
    """The floating outputs that no part of the budget covers."""

    def assess(self, check: Check) -> Assessment:
        """Labels may differ only where the scores do, unless `--min-top1` allows it."""
        assessment, outputs = super().assess(check), self.answers.outputs
        if assessment.is_wrong or self.budget is None or self.budget.min_top1 is not None:
            return assessment
        exact = [Exact(self.answers).assess_output(check, index) for index in range(len(outputs))]
        if any(own.ratio > 1 for own, output in zip(exact, outputs, strict=True) if output.floating):
            return assessment
        labels = (replace(own, why=f"its scores are exact, and {own.why}") for own in exact if own.ratio > 1)
        return worst(iter([assessment, *labels]))

    def _has_its_dtype(self, output: Output, due: Due) -> bool:
        return output.dtype == due.dtype or (self.why_lossy is not None and {output.dtype, due.dtype} <= _FLOATS)

    def _of_values(self, probe: ProbeInfo, index: int, due: Due, distance: Distance) -> Assessment:
        info, exact = self.answers.outputs[index], super()._of_values(probe, index, due, distance)
        if index in self.held_exactly:
            why = f"{info.title} must be exact, since it is not scored and there is no --min-cosine, and {exact.why}"
            return replace(exact, why=why, kind=Kind.OVER_BUDGET)
        found = []
        for image, name in zip(distance.images, names_of(probe, distance), strict=True) if info.floating else ():
            if name is not None and self.budget is not None:
                found.append(_of_its_direction(image, name, info, self.budget))
                if exact.ratio > 1:
                    found.append(_of_its_size(image, name, info, self.budget))
                    found += [of_what_varies(image, name, info, self.budget)] if self.is_a_flat_map(index) else []
            found += [_against_zeros(image, info, due)] if exact.ratio > 1 else []
        ratio, why, kind = max(found, default=(0.0, "", Kind.WRONG_OUTPUT))
        return Assessment(ratio, index, why, kind)

    def is_a_flat_map(self, index: int) -> bool:
        """Whether it is a map that is much the same for all the user's images, so that its cosine says little."""
        due, least = self.answers.probes[0].due[index], self.budget and self.budget.min_cosine
        constant = self.answers.outputs[index].constant_cosine
        if not least or due is None or len(due.shape) < 3 or constant is None:
            return False
        return constant >= min(least, NEARLY_CONSTANT_COSINE) and variation_of(self.answers.outputs[index]) > 0


Standard = Exact
"""`WithinBudget` is one too."""
_Found = tuple[float, str, Kind]


def names_of(probe: ProbeInfo, distance: Distance) -> tuple[str | None, ...]:
    """Of the user's images, for each part of an output. One that does not divide as they do is named for the probe."""
    if len(probe.user_images) == len(distance.images):
        return probe.user_images
    return (probe.label if any(probe.user_images) else None,) * len(distance.images)


def _of_its_direction(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Found:
    if budget.min_cosine is None or image.cosine is None:
        return 0.0, "", Kind.OVER_BUDGET
    why = f"on {name}, {info.title} has a cosine of {cosine_text(image.cosine)}, and needs {budget.min_cosine}"
    return (1 - image.cosine) / (1 - budget.min_cosine + ROUNDING_OF_A_COSINE), why, Kind.OVER_BUDGET


def _of_its_size(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Found:
    """A cosine sees no size. The budget lets an answer move as far in length as it may move in direction."""
    change = MAX_NORM_CHANGE if budget.min_cosine is None else math.sqrt(2 - 2 * budget.min_cosine)
    if not image.true_size:
        return 0.0, "", Kind.OVER_BUDGET
    times = image.size / image.true_size
    why = f"on {name}, the values of {info.title} are {times:.3g} times eager's, and may differ by {change:.1%}"
    return (max(times, 1 / times if times else math.inf) - 1) / (change + ROUNDING_OF_A_COSINE), why, Kind.OVER_BUDGET


def variation_of(output: OutputInfo) -> float:
    """How far the user's images take it from one constant answer, over its size. 0 where they do not."""
    variation = math.sqrt(max(0.0, 1 - (1.0 if output.constant_cosine is None else output.constant_cosine) ** 2))
    return variation if variation > _LEAST_VARIATION else 0.0


def of_what_varies(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Found:
    """The error that the cosine allows, taken of the part that varies from image to image in place of the whole."""
    allowed = math.sqrt(2 - 2 * (budget.min_cosine or 1)) + ROUNDING_OF_A_COSINE
    share = image.error / ((image.true_size or 1) * variation_of(info))
    why = (
        f"on {name}, {info.title} is nearly constant, and its error is {share:.1%} of what varies in it, "
        f"where a cosine of {budget.min_cosine} allows {allowed:.1%}"
    )
    return share / allowed, why, Kind.OVER_BUDGET


def _against_zeros(image: ImageDistance, info: OutputInfo, due: Due) -> _Found:
    """Where the truth is itself near zero, as a few values may be by chance, any error would outdo it."""
    negligible = max(NEGLIGIBLE_ERROR, 1 / math.sqrt(due.values))
    why = f"{info.title} has an error of {image.error:.2g}, and an answer of zeros would have {image.true_size:.2g}"
    return image.error / max(image.true_size * (1 - 1e-6), negligible), why, Kind.WRONG_OUTPUT


def standard_of(evidence: Evidence) -> Standard:
    """From what is known before any launch, and so never from the size of an error."""
    answers, why = evidence.answers, _why_lossy(evidence)
    budget = evidence.case.budget if evidence.file_facts or why else None
    if budget is None and (why is None or answers.allow_for_a_loss):
        return Exact(answers)
    return WithinBudget(answers, budget, why, _uncovered_outputs(evidence, budget))


def _uncovered_outputs(evidence: Evidence, budget: Budget | None) -> frozenset[int]:
    """A cosine covers every output. Without one, a budget covers those that its top class or its metric reads."""
    answers, validation = evidence.answers, evidence.case.validation
    if budget is None or budget.min_cosine is not None or not answers.probes:
        return frozenset()
    floating = {index for index, output in enumerate(answers.outputs) if output.floating}
    has_a_metric = budget.max_accuracy_drop is not None and validation is not None and validation.metric is not None
    covered = {answers.class_output} if budget.min_top1 is not None or not has_a_metric else set()
    if has_a_metric:  # It is not known which it reads until eager has been scored.
        covered |= {*evidence.scores.scored_outputs} if isinstance(evidence.scores, Scores) else floating
    return frozenset() if covered == {None} else frozenset(floating - covered)


def _why_lossy(evidence: Evidence) -> str | None:
    case, format = evidence.case, FORMATS.get(evidence.case.target.format)
    if case.lowered_to is not None:
        return f"it runs in {case.lowered_to}"
    if format and any(route.lossy and route.name == case.target.route for route in format.routes):
        return f"it comes from the route {case.target.route}"
    return f"it holds {evidence.file_facts.lossy}" if evidence.file_facts and evidence.file_facts.lossy else None
