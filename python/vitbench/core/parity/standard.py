"""Defines how close an answer must be. Launches, timed calls, load, hazards, `explain` and `ship` all use `assess`.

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
# An output that varies less than this from image to image counts as constant.
_MIN_VARIATION = 1e-4


@dataclass(frozen=True)
class Assessment:
    ratio: float = 0.0
    """The share of its limit that the answer reaches. Above 1, it is wrong."""
    where: int | None = None
    """The index of the output, or None for the answer as a whole."""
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
    return max(assessments, key=lambda assessment: (assessment.is_wrong, assessment.ratio), default=Assessment())


@dataclass(frozen=True)
class Exact:
    """The exact standard, under which each value may be off by a few times its rounding noise."""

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
        if (expected := probe.due[index]) is None:
            return Assessment()
        if output.distance is None:
            why = f"{info.title} has the shape {list(output.shape)}, where eager's has {list(expected.shape)}"
        elif not self._dtype_matches(output, expected):
            why = f"{info.title} is {output.dtype}, where eager's is {expected.dtype}"
        elif not info.is_finite:  # Eager itself fails there, which makes the case unverifiable.
            return Assessment()
        elif info.floating and output.distance.mismatches:
            why = (
                f"{info.title} is NaN or infinite in other places than the exact answer, "
                f"at {output.distance.mismatches} values"
            )
        else:
            return self._assess_values(probe, index, expected, output.distance)
        return Assessment(math.inf, index, why)

    def _dtype_matches(self, output: Output, expected: Due) -> bool:
        return output.dtype == expected.dtype

    def _assess_values(self, probe: ProbeInfo, index: int, expected: Due, distance: Distance) -> Assessment:
        ratio, info = (
            share_of_limit(distance.rms, distance.worst, distance.mismatches, expected.values),
            self.answers.outputs[index],
        )
        if ratio <= 1:
            return Assessment(ratio, index)
        if distance.mismatches:
            why = f"{distance.mismatches} values of {info.title} differ from eager's where there is no tie"
        elif distance.rms > rms_limit(expected.values):
            why = (
                f"{info.title} has an error of {distance.error:.2g}. Its values are off by {factor_text(distance.rms)} "
                f"times their rounding noise, and {rms_limit(expected.values):.2g} times is allowed"
            )
        else:
            why = (
                f"a value of {info.title} is off by {factor_text(distance.worst)} times its rounding noise, "
                f"and {worst_limit(expected.values):.2g} times is allowed"
            )
        return Assessment(ratio, index, why, provisional=distance.provisional)

    def excess(self, check: Check) -> float:
        """Returns the largest ratio of an output's error to its estimated limit. The estimate decides no verdict."""
        pairs = zip(check.outputs, self.probe_of(check).due, strict=False)
        return max(
            (
                output.distance.error / expected.allowed
                for output, expected in pairs
                if output.distance and expected and expected.allowed
            ),
            default=0,
        )


@dataclass(frozen=True)
class WithinBudget(Exact):
    """The standard for a lossy case.

    On the user's images, each output must keep its direction and its norm. On any image, it must beat all zeros.
    Labels and top classes are judged over all the images together, in `core/parity/budget.py`.
    """

    budget: Budget | None = None
    """None for a lossy case without a budget. Such a case is not judged unless it is exact or broken."""
    why_lossy: str | None = None

    held_exactly: frozenset[int] = frozenset()
    """The floating outputs that no part of the budget covers."""

    def assess(self, check: Check) -> Assessment:
        """Assesses one call. Labels may differ only where the scores do too, unless `--min-top1` allows it."""
        assessment, outputs = super().assess(check), self.answers.outputs
        if assessment.is_wrong or self.budget is None or self.budget.min_top1 is not None:
            return assessment
        exact = [Exact(self.answers).assess_output(check, index) for index in range(len(outputs))]
        if any(result.ratio > 1 for result, output in zip(exact, outputs, strict=True) if output.floating):
            return assessment
        labels = (
            replace(result, why=f"its scores are exact, and {result.why}") for result in exact if result.ratio > 1
        )
        return worst(iter([assessment, *labels]))

    def _dtype_matches(self, output: Output, expected: Due) -> bool:
        return output.dtype == expected.dtype or (
            self.why_lossy is not None and {output.dtype, expected.dtype} <= _FLOATS
        )

    def _assess_values(self, probe: ProbeInfo, index: int, expected: Due, distance: Distance) -> Assessment:
        info, exact = self.answers.outputs[index], super()._assess_values(probe, index, expected, distance)
        if index in self.held_exactly:
            why = f"{info.title} must be exact, since it is not scored and there is no --min-cosine, and {exact.why}"
            return replace(exact, why=why, kind=Kind.OVER_BUDGET)
        scores = []
        for image, name in zip(distance.images, image_names(probe, distance), strict=True) if info.floating else ():
            if name is not None and self.budget is not None:
                scores.append(_cosine_score(image, name, info, self.budget))
                if exact.ratio > 1:
                    scores.append(_norm_score(image, name, info, self.budget))
                    scores += [variation_score(image, name, info, self.budget)] if self.is_a_flat_map(index) else []
            scores += [_zeros_score(image, info, expected)] if exact.ratio > 1 else []
        ratio, why, kind = max(scores, default=(0.0, "", Kind.WRONG_OUTPUT))
        return Assessment(ratio, index, why, kind)

    def is_a_flat_map(self, index: int) -> bool:
        """Returns whether the output is a map so alike for all the user's images that its cosine says little."""
        expected, min_cosine = self.answers.probes[0].due[index], self.budget and self.budget.min_cosine
        constant = self.answers.outputs[index].constant_cosine
        if not min_cosine or expected is None or len(expected.shape) < 3 or constant is None:
            return False
        return constant >= min(min_cosine, NEARLY_CONSTANT_COSINE) and variation_of(self.answers.outputs[index]) > 0


Standard = Exact
"""The type of either standard, since `WithinBudget` is a subclass of `Exact`."""
_Score = tuple[float, str, Kind]
"""The share of a limit that is reached, the message if it is exceeded, and the kind of finding."""


def image_names(probe: ProbeInfo, distance: Distance) -> tuple[str | None, ...]:
    """Returns the user's image name for each part of an output, or the probe's label if their counts differ."""
    if len(probe.user_images) == len(distance.images):
        return probe.user_images
    return (probe.label if any(probe.user_images) else None,) * len(distance.images)


def _cosine_score(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Score:
    if budget.min_cosine is None or image.cosine is None:
        return 0.0, "", Kind.OVER_BUDGET
    why = f"on {name}, {info.title} has a cosine of {cosine_text(image.cosine)}, and needs {budget.min_cosine}"
    return (1 - image.cosine) / (1 - budget.min_cosine + ROUNDING_OF_A_COSINE), why, Kind.OVER_BUDGET


def _norm_score(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Score:
    """Scores the change in norm, which a cosine ignores. The norm may change as much as the direction may."""
    change = MAX_NORM_CHANGE if budget.min_cosine is None else math.sqrt(2 - 2 * budget.min_cosine)
    if not image.true_size:
        return 0.0, "", Kind.OVER_BUDGET
    times = image.size / image.true_size
    why = f"on {name}, the values of {info.title} are {times:.3g} times eager's, and may differ by {change:.1%}"
    return (max(times, 1 / times if times else math.inf) - 1) / (change + ROUNDING_OF_A_COSINE), why, Kind.OVER_BUDGET


def variation_of(output: OutputInfo) -> float:
    """Returns how much the output varies across the user's images, relative to its norm, or 0 if it is constant."""
    variation = math.sqrt(max(0.0, 1 - (1.0 if output.constant_cosine is None else output.constant_cosine) ** 2))
    return variation if variation > _MIN_VARIATION else 0.0


def variation_score(image: ImageDistance, name: str, info: OutputInfo, budget: Budget) -> _Score:
    """Scores the error against what the cosine allows, relative to only the part that varies between images."""
    allowed = math.sqrt(2 - 2 * (budget.min_cosine or 1)) + ROUNDING_OF_A_COSINE
    share = image.error / ((image.true_size or 1) * variation_of(info))
    why = (
        f"on {name}, {info.title} is nearly constant, and its error is {share:.1%} of what varies in it, "
        f"where a cosine of {budget.min_cosine} allows {allowed:.1%}"
    )
    return share / allowed, why, Kind.OVER_BUDGET


def _zeros_score(image: ImageDistance, info: OutputInfo, expected: Due) -> _Score:
    """Scores the error against that of all zeros. The limit has a floor, as a few values may be near 0 by chance."""
    negligible = max(NEGLIGIBLE_ERROR, 1 / math.sqrt(expected.values))
    why = f"{info.title} has an error of {image.error:.2g}, and an answer of zeros would have {image.true_size:.2g}"
    return image.error / max(image.true_size * (1 - 1e-6), negligible), why, Kind.WRONG_OUTPUT


def standard_of(evidence: Evidence) -> Standard:
    """Chooses the case's standard from what is known before any launch, and so never from the size of an error."""
    answers, why = evidence.answers, why_lossy(evidence)
    budget = evidence.case.budget if evidence.file_facts or why else None
    if budget is None and (why is None or answers.allow_for_a_loss):
        return Exact(answers)
    return WithinBudget(answers, budget, why, _uncovered_outputs(evidence, budget))


def _uncovered_outputs(evidence: Evidence, budget: Budget | None) -> frozenset[int]:
    """Returns the floating outputs outside the budget. A cosine covers all, a top class or metric those it reads."""
    answers, validation = evidence.answers, evidence.case.validation
    if budget is None or budget.min_cosine is not None or not answers.probes:
        return frozenset()
    floating = {index for index, output in enumerate(answers.outputs) if output.floating}
    has_a_metric = budget.max_accuracy_drop is not None and validation is not None and validation.metric is not None
    covered = {answers.class_output} if budget.min_top1 is not None or not has_a_metric else set()
    if has_a_metric:  # Which outputs the metric reads is unknown until eager has been scored.
        covered |= {*evidence.scores.scored_outputs} if isinstance(evidence.scores, Scores) else floating
    return frozenset() if covered == {None} else frozenset(floating - covered)


def why_lossy(evidence: Evidence) -> str | None:
    case, format = evidence.case, FORMATS.get(evidence.case.target.format)
    if case.lowered_to is not None:
        return f"it runs in {case.lowered_to}"
    if format and any(route.lossy and route.name == case.target.route for route in format.routes):
        return f"it comes from the route {case.target.route}"
    return f"it holds {evidence.file_facts.lossy}" if evidence.file_facts and evidence.file_facts.lossy else None
