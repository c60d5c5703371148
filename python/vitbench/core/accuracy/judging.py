"""Judges a case by its scores on the validation set. docs/method.md gives the reasons."""

import math
from collections.abc import Iterator

from vitbench.core.findings import failures
from vitbench.core.findings.decision import PASSED, Decision
from vitbench.core.parity.standard import WithinBudget, standard_of
from vitbench.records.accuracy import Scores
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence, Group
from vitbench.records.finding import Finding, Kind
from vitbench.records.limits import ACCURACY_Z, rms_limit, worst_limit
from vitbench.records.result import Accuracy
from vitbench.records.words import Verdict, points_text

_ROUNDING = 1e-9
_EXPLAIN_REMEDY = "Do not ship this file. `vitbench explain` ranks its layers by error."


def half_width(images: float, variance: float, span: float) -> float:
    """Returns the half-width of a score interval for the mean drop in accuracy.

    At each end, the variance is what it would be if rare images lost or won all of `span`. So the interval has a width
    even where no image differs, as Wilson's has.
    """
    rare = ACCURACY_Z**2 * span / images
    return (rare + math.sqrt(rare**2 + 4 * ACCURACY_Z**2 * variance / images)) / 2


def drop_interval(scores: Scores) -> tuple[float, float]:
    drop, margin = scores.eager - scores.file, half_width(scores.images, scores.variance, scores.span)
    return drop - margin, drop + margin


def figures(evidence: Evidence, group: Group) -> Accuracy | None:
    """Returns the accuracy figures of a case. Eager has no budget, so it gets the tightest of its files' budgets."""
    budgets = [drop for member in group.cases.values() if (drop := _max_drop(member)) is not None]
    scores, case = evidence.scores, evidence.case
    if not isinstance(scores, Scores) or case.validation is None:
        return None
    return Accuracy(
        scores.images,
        scores.eager,
        scores.file,
        (0.0, 0.0) if case.is_eager else drop_interval(scores),
        max_drop=min(budgets, default=None) if case.is_eager else _max_drop(evidence),
        metric=str(case.validation.metric) if case.validation.metric else None,
        worst_classes=scores.worst_classes,
        preprocessing=scores.preprocessing,
        class_order=scores.class_order,
        set_digest=scores.set_digest,
        eager_by_part=scores.eager_by_part if case.is_eager else (),
    )


def decision(evidence: Evidence, eager: Evidence | None) -> Decision | None:
    """Decides whether the case's accuracy passes. Returns None where the validation set was not scored."""
    if (scores := evidence.scores) is None:
        return None
    if isinstance(scores, Failure):
        return Decision(*_judge_failure(scores, eager))
    if faults := list(_faults(scores, evidence)):
        return Decision(Verdict.BROKEN, faults)
    doubt = next(_doubts(scores, evidence), None)
    return PASSED if doubt is None else Decision(Verdict.UNVERIFIABLE, [doubt])


def _max_drop(evidence: Evidence) -> float | None:
    """Returns the drop in accuracy that the case's budget allows, as a fraction."""
    budget = evidence.case.budget
    return None if budget is None or budget.max_accuracy_drop is None else budget.max_accuracy_drop / 100


def _judge_failure(failure: Failure, eager: Evidence | None) -> tuple[Verdict | None, list[Finding]]:
    """A failure on the validation set makes a case broken only if it is to blame and eager was scored."""
    if failure.cause.blameless or eager is None or not isinstance(eager.scores, Scores):
        remedy = failure.remedy or "Fix that, or leave out --validation."
        return None, [failures.not_judged(Failure(Cause.USAGE, f"On the validation set: {failure}", remedy=remedy))]
    message = f"It fails on the validation set, and eager does not: {failure}"
    return Verdict.BROKEN, [Finding(Kind.CALL_FAILED, message, "Do not ship this file. Export it another way.")]


def _faults(scores: Scores, evidence: Evidence) -> Iterator[Finding]:
    """Yields a finding for each way in which the scores show the file to be wrong or beyond its budget."""
    remedy = "Do not ship this file. To find the layer, give some of the images to `vitbench explain` as --inputs."
    if scores.unscored:
        message = (
            f"On {scores.unscored:,} validation images, eager's answer has a finite score and its answer has none."
        )
        yield Finding(Kind.WRONG_OUTPUT, message, remedy)
    elif not _may_differ(evidence) and scores.widest_lead > _widest_tie(evidence):
        message = (
            f"It is right on the probes, and gives {scores.changed:,} of {scores.images:,} validation images another "
            "top class than eager, where rounding could not."
        )
        yield Finding(Kind.WRONG_OUTPUT, message, remedy)
    min_top1 = evidence.case.budget.min_top1 if evidence.case.budget and scores.classes else None
    if min_top1 is not None and _may_differ(evidence) and 1 - scores.changed / scores.images < min_top1 - _ROUNDING:
        message = (
            f"It is beyond its budget: it has the same class as eager on {1 - scores.changed / scores.images:.1%} "
            f"of {scores.images:,} validation images, and needs {min_top1:.1%}."
        )
        yield Finding(Kind.OVER_BUDGET, message, _EXPLAIN_REMEDY)
    if (max_drop := _max_drop(evidence)) is not None and scores.eager - scores.file > max_drop + _ROUNDING:
        message = f"It is beyond its budget: {_describe_drop(scores)}, and may lose {points_text(max_drop)}."
        yield Finding(Kind.OVER_BUDGET, message, _EXPLAIN_REMEDY)


def _may_differ(evidence: Evidence) -> bool:
    """Returns whether the case may give other top classes than eager without being wrong for that."""
    facts = evidence.facts
    return isinstance(standard_of(evidence), WithinBudget) or facts is None or facts.stateful or evidence.case.is_eager


def _widest_tie(evidence: Evidence) -> float:
    """Returns the widest gap at which two class scores can swap, if each is off by what the exact standard allows."""
    expectations = (
        expected for probe in evidence.answers.probes if probe.timed_shape for expected in probe.due if expected
    )
    return max(
        (2 * expected.allowed * worst_limit(expected.values) / rms_limit(expected.values) for expected in expectations),
        default=0,
    )


def _doubts(scores: Scores, evidence: Evidence) -> Iterator[Finding]:
    """Yields the reasons why the validation set cannot show that the file is accurate enough."""
    if scores.order_doubt is not None:
        remedy = "Name the folders as the model's classes are, or give a CSV whose labels are the classes' numbers."
        yield Finding(Kind.CLASS_ORDER, scores.order_doubt, remedy)
    if _is_near_chance(scores):
        order = f", and the labels were matched {scores.class_order}" if scores.class_order else ""
        yield Finding(
            Kind.EAGER_NEAR_CHANCE,
            f"Eager scores {scores.eager:.1%} on the validation set, which is near chance, so a drop would not show. "
            f"The images were preprocessed with {scores.preprocessing}{order}.",
            "Check the weights, the preprocessing and the order of the classes.",
        )
    max_drop = _max_drop(evidence)
    if max_drop is None or not isinstance(standard_of(evidence), WithinBudget):
        return
    if scores.commonest_share is not None and scores.eager - max_drop <= scores.commonest_share:
        message = (
            f"{scores.commonest_share:.1%} of the validation images are of one class, "
            "so a file that ignored its input would meet this budget."
        )
        yield Finding(Kind.BLIND_OUTPUT, message, "Use a more even set, or a tighter budget.")
    elif scores.lowest >= 0 and scores.eager <= max_drop:
        message = f"Eager scores only {scores.eager:.2g}, so no file could lose {points_text(max_drop)} points."
        yield Finding(Kind.EAGER_NEAR_CHANCE, message, "Check the metric, the weights and the preprocessing.")
    if drop_interval(scores)[1] > max_drop:
        room = max_drop - (scores.eager - scores.file)
        needed = (
            math.ceil(ACCURACY_Z**2 * (scores.variance + scores.span * room) / room**2) if room > _ROUNDING else None
        )
        to_settle = f"At this drop, {needed:,} images would settle it." if needed else "That is the budget itself."
        yield Finding(
            Kind.TOO_FEW_IMAGES,
            f"On {scores.images:,} images {_describe_drop(scores)}, so it may be beyond its budget of "
            f"{points_text(max_drop)}. " + to_settle,
            "Give more images, or a wider budget.",
        )


def _is_near_chance(scores: Scores) -> bool:
    """Returns whether eager's accuracy is too close to random guessing for a drop to show.

    Close means below three times chance, and less than a fifth of the way from chance to 100%. A user's metric has no
    known chance level, so it counts only if its scores have no spread.
    """
    if scores.classes is None:
        return scores.span == 0
    from scipy.special import betaincinv

    chance, right = 1 / scores.classes, round(scores.eager * scores.images)
    threshold = min(3 * chance, chance + (1 - chance) / 5)
    could_be_luck = not right or float(betaincinv(right, scores.images - right + 1, 0.05)) < threshold
    return scores.eager < threshold or (could_be_luck and scores.eager < 0.5)


def _describe_drop(scores: Scores) -> str:
    low, high = drop_interval(scores)
    return f"it loses {points_text(scores.eager - scores.file)} points ({points_text(low)} to {points_text(high)})"
