"""Judges a case against its budget over all the images together. docs/method.md gives the reasons."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vitbench.core.findings.decision import Decision
from vitbench.core.parity.assessments import Fault, distances, faults_in
from vitbench.core.parity.loss import Losses, OutputLoss
from vitbench.core.parity.standard import ROUNDING_OF_A_COSINE, Exact, WithinBudget, variation_of, variation_score
from vitbench.records.answers import Answers, Varies
from vitbench.records.case import Budget
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.launch import Check
from vitbench.records.limits import (
    CONFIDENCE_AT_OTHER_SHAPES,
    LABEL_CHANGE_FACTOR,
    MAX_INDEPENDENT_LABELS,
    MIN_LABEL_AGREEMENT,
    MIN_TOP1_AT_OTHER_SHAPES,
    TOP1_CONFIDENCE,
)
from vitbench.records.result import Loss, Parity
from vitbench.records.words import Verdict, cosine_text, listed

_MOST_NAMED = 3
_WHERE = "(as --inputs of `export` or `check`, or in the pairs)"
_MORE_IMAGES = f"Use more real images that differ {_WHERE}, or a tighter budget."


def judged(standard: WithinBudget, checks: Sequence[Check], faults: Sequence[Fault], parity: Parity) -> Decision:
    """Judges a case that has no other fault against its budget. `faults` are its calls that exceed the budget."""
    answers, budget, why = standard.answers, standard.budget, standard.why_lossy
    is_exact = not answers.allow_for_a_loss and not faults_in(Exact(answers), checks)
    if budget is None and is_exact:
        return Decision(Verdict.OK, (), parity)
    user_losses = Losses.of(answers, checks, lambda probe: probe.varies is Varies.USERS)
    losses = (
        user_losses if user_losses.images else Losses.of(answers, checks, lambda probe: probe.varies is Varies.DRAWN)
    )
    figures, parity = (
        _figures_text(losses, budget or Budget(), user_losses is losses),
        _with_losses(parity, losses, budget, user_losses is losses),
    )
    if budget is None:
        return Decision(None, [_no_budget_finding(str(why), figures, losses, user_losses is losses)], parity)
    if not user_losses.images:
        message = "None of your images could be checked, so there is nothing to judge the budget on."
        remedy = f"Use images to which eager has a finite answer {_WHERE}."
        return Decision(Verdict.UNVERIFIABLE, [Finding(Kind.BLIND_OUTPUT, message, remedy)], parity)
    if violations := [
        *_fault_reasons(answers, faults),
        *agreement_shortfalls(standard, checks),
        *_unexplained_label_changes(standard, checks),
    ]:
        message = f"It is beyond its budget: {violations[0]}.\n{figures}"
        remedy = (
            "Do not ship this file. `vitbench explain` ranks its layers by error, and `vitbench tune` spares the worst."
        )
        return Decision(Verdict.BROKEN, [Finding(Kind.OVER_BUDGET, message, remedy)], parity)
    if (blind_spot := _weak_budget_finding(standard, losses, budget, figures)) is not None:
        return Decision(Verdict.UNVERIFIABLE, [blind_spot], parity)
    if is_exact:
        return Decision(Verdict.OK, (), parity)
    lines = [
        f"It is not exact{f' ({why})' if why else ''}, and is within its budget. {figures}",
        *_dtype_changes(answers, checks),
    ]
    remedy = "" if budget.max_accuracy_drop else "To see what that costs in accuracy, give --validation."
    lossy = Finding(Kind.LOSSY, "\n".join(lines), remedy)
    return Decision(Verdict.OK, [lossy, *_weakly_checked_outputs(standard, checks, losses, budget)], parity)


def _fault_reasons(answers: Answers, faults: Sequence[Fault]) -> Iterator[str]:
    for check, assessment in sorted(faults, key=lambda fault: -fault[1].ratio):
        probe = answers.probes[check.probe]
        yield assessment.why if probe.varies is Varies.USERS else f"at {probe.label}, {assessment.why}"


def agreement_shortfalls(standard: WithinBudget, checks: Sequence[Check]) -> Iterator[str]:
    """Yields a message for each output in which too few of the user's images keep their top class or labels."""
    if (budget := standard.budget) is None:
        return
    answers = standard.answers
    losses = Losses.of(answers, checks, lambda probe: probe.varies is Varies.USERS)
    for loss, minimum in _required_shares(losses, budget):
        if loss.share < minimum - ROUNDING_OF_A_COSINE:
            yield _shortfall_text(loss, minimum)
    if budget.max_accuracy_drop is not None and budget.min_top1 is None:
        budget = replace(budget, min_top1=min(MIN_TOP1_AT_OTHER_SHAPES, 1 - budget.max_accuracy_drop / 50))
    other_probes = (probe for probe in answers.probes if probe.user_images and probe.varies is not Varies.USERS)
    for label in dict.fromkeys(probe.label for probe in other_probes):
        subset = Losses.of(answers, checks, lambda probe, label=label: probe.label == label and bool(probe.user_images))  # type: ignore[misc]
        for loss, minimum in _required_shares(subset, budget):
            if loss.share_between(CONFIDENCE_AT_OTHER_SHAPES)[1] < minimum:
                yield f"at {label}, {_shortfall_text(loss, minimum)}"


def _required_shares(losses: Losses, budget: Budget) -> Iterator[tuple[OutputLoss, float]]:
    """Yields each class or label output's loss, with the share of it that must agree with eager."""
    yield from ((loss, budget.min_top1) for loss in losses.with_classes if budget.min_top1 is not None)
    for loss in losses.with_labels:
        yield loss, (loss.has_one_label and budget.min_top1) or MIN_LABEL_AGREEMENT


def _shortfall_text(loss: OutputLoss, minimum: float) -> str:
    what = "top classes" if loss.output.floating else "labels"
    return f"{loss.share:.1%} of the {what} in {loss.output.title} are eager's, and {minimum:.1%} must be"


def _constant_cosine(loss: OutputLoss) -> float:
    """Returns the cosine that a constant answer reaches on this output, or the worst case, 1, if it is unknown."""
    return 1.0 if loss.output.constant_cosine is None else loss.output.constant_cosine


def _constant_top1(losses: Losses) -> float | None:
    return min((loss.output.constant_top1 or 1.0 for loss in losses.with_classes), default=None)


def _with_losses(parity: Parity, losses: Losses, budget: Budget | None, on_user_images: bool) -> Parity:
    worst, classes = next(iter(losses.with_cosine), None), next(iter(losses.with_classes), None)
    loss = Loss(
        images=losses.images,
        worst_images=tuple(name for _, name in worst.by_cosine[:_MOST_NAMED]) if worst and on_user_images else (),
        min_cosine=budget.min_cosine if budget else None,
        min_top1=budget.min_top1 if budget else None,
        constant_cosine=min(map(_constant_cosine, losses.with_cosine), default=None) if on_user_images else None,
        constant_top1=_constant_top1(losses),
        top1_at_least=classes.share_between()[0] if classes else None,
    )
    cosine, share = worst.by_cosine[0][0] if worst else None, classes.share if classes else None
    return replace(parity, cosine=cosine, top1_agreement=share, loss=loss)


def _weak_budget_finding(standard: WithinBudget, losses: Losses, budget: Budget, figures: str) -> Finding | None:
    """Returns a finding if the budget could not fail: it has no top class to compare, or a constant would meet it."""
    cosine, share = min(map(_constant_cosine, losses.with_cosine), default=1), _constant_top1(losses)
    if budget.min_top1 is not None and share is None:
        message = "No output has a row of scores for each image, so there is no top class for --min-top1 to compare."
        return Finding(Kind.BLIND_OUTPUT, message, "Give --min-cosine alone.")
    if budget.max_accuracy_drop is not None:  # Whether that can fail is seen on the validation set.
        return None
    if any(map(standard.is_a_flat_map, range(len(losses.outputs)))):  # Its varying part was judged.
        return None
    if cosine + ROUNDING_OF_A_COSINE < (budget.min_cosine or -1) or (share or 0) < (budget.min_top1 or 0):
        return None
    reached = [f"a cosine of {cosine_text(cosine)}"] if budget.min_cosine is not None else []
    reached += [f"a top-1 share of {share:.3g}"] if budget.min_top1 is not None else []
    message = (
        f"On your images one constant answer reaches {' and '.join(reached)}, "
        f"so a file that ignored its input would meet this budget.\n{figures}"
    )
    return Finding(Kind.BLIND_OUTPUT, message, _MORE_IMAGES)


def _no_budget_finding(why: str, figures: str, losses: Losses, on_user_images: bool) -> Finding:
    flags = "--min-cosine X, --min-top1 X or --max-accuracy-drop POINTS" if losses.with_classes else "--min-cosine X"
    images = "" if on_user_images else ", and --inputs with real images: figures on drawn ones mean little"
    return Finding(
        Kind.NOT_JUDGED,
        f"It differs from eager on purpose ({why}), and there is no budget. {figures}",
        f"Say how far it may lie from eager: give `export` or `check` {flags}{images}.",
    )


def _dtype_changes(answers: Answers, checks: Sequence[Check]) -> list[str]:
    outputs = zip(checks[0].outputs, answers.probes[checks[0].probe].due, strict=True)
    pairs = {
        (actual.dtype, expected.dtype) for actual, expected in outputs if expected and actual.dtype != expected.dtype
    }
    return [f"It returns {actual} where eager returns {expected}." for actual, expected in sorted(pairs)]


def _unexplained_label_changes(standard: WithinBudget, checks: Sequence[Check]) -> Iterator[str]:
    """Yields a message wherever more labels differ than the same error in the scores would change in eager."""
    answers, min_top1 = standard.answers, standard.budget.min_top1 if standard.budget else None
    for item in dict.fromkeys(probe.item for probe in answers.probes if probe.user_images):
        item_checks = [check for check in checks if answers.probes[check.probe].item == item]
        item_checks = [check for check in item_checks if answers.probes[check.probe].user_images]
        losses, error = Losses.of(answers, item_checks, lambda _: True), _error_of_the_scores(answers, item_checks)
        for loss in losses.with_labels:
            if (slope := loss.output.labels_lost_per_error) is None or (
                min_top1 is not None and loss.share >= min_top1
            ):
                continue
            expected = answers.probes[0].due[answers.outputs.index(loss.output)]
            labels = min(expected.values if expected else 1, MAX_INDEPENDENT_LABELS)
            lost = 1 - replace(loss, agreements=loss.agreements * labels).share_between(CONFIDENCE_AT_OTHER_SHAPES)[1]
            if lost > (explained := LABEL_CHANGE_FACTOR * max(slope, 1.0) * error):
                yield (
                    f"{1 - loss.share:.1%} of the labels in {loss.output.title} differ from eager's, and an error of "
                    f"{error:.2g} in its scores explains {explained:.1%} at most"
                )


def _error_of_the_scores(answers: Answers, checks: Sequence[Check]) -> float:
    """Returns the relative error of the worst floating output, averaged over the images."""
    errors = [0.0]
    for index in (index for index, output in enumerate(answers.outputs) if output.floating):
        images = [image for _, distance in distances(answers, checks, index) for image in distance.images]
        errors.append(statistics.fmean([image.error / (image.true_size or 1) for image in images] or [0]))
    return max(errors)


def _weakly_checked_outputs(
    standard: WithinBudget, checks: Sequence[Check], losses: Losses, budget: Budget
) -> Iterator[Finding]:
    """Yields a finding for each output in which a wrong answer could meet this budget."""
    answers = standard.answers
    for index, loss in enumerate(losses.outputs):
        output = loss.output
        if loss in losses.with_labels:
            if output.labels_lost_per_error is None and budget.min_top1 is None and loss.share < 1:
                message = f"{1 - loss.share:.1%} of the labels in {output.title} differ, and nothing says how many may."
                yield not_checked(Kind.UNCHECKED, output.name or "labels", message, "Add --min-top1.")
            continue
        holds_its_classes = budget.max_accuracy_drop or (output.constant_top1 or 1) < (budget.min_top1 or 0)
        if (index == answers.class_output and holds_its_classes) or standard.is_a_flat_map(index):
            continue
        if budget.min_cosine is None or _constant_cosine(loss) < budget.min_cosine or not variation_of(output):
            continue
        users = (check for check in checks if answers.probes[check.probe].varies is Varies.USERS)
        inexact = [check for check in users if Exact(answers).assess_output(check, index).ratio > 1]
        images = (image for _, distance in distances(answers, inexact, index) for image in distance.images)
        if any(variation_score(image, "", output, budget)[0] > 1 for image in images):
            reached = cosine_text(_constant_cosine(loss))
            message = (
                f"In {output.title}, one constant answer reaches a cosine of {reached}, so the budget says little."
            )
            yield not_checked(Kind.BLIND_OUTPUT, output.name, message, _MORE_IMAGES)


def _figures_text(losses: Losses, budget: Budget, on_user_images: bool) -> str:
    noun = "image" if losses.images == 1 else "images"
    lines = [f"On your {losses.images} {noun}:" if on_user_images else f"On {losses.images} drawn {noun}:"]
    for loss in losses.with_cosine[:1]:
        required = "" if budget.min_cosine is None else f", and must be at least {budget.min_cosine}"
        named = ", ".join(f"{name} ({cosine_text(cosine)})" for cosine, name in loss.by_cosine[:_MOST_NAMED])
        worst = f" Worst: {named}." if on_user_images else ""
        lines.append(
            f"The lowest cosine{_output_suffix(loss)} is {cosine_text(loss.by_cosine[0][0])}{required}.{worst}"
        )
    for loss in losses.with_classes[:1]:
        required = "" if budget.min_top1 is None else f", and the budget needs a share of {budget.min_top1}"
        line = f"The top class{_output_suffix(loss)} is eager's on {loss.kept:.0f} of {len(loss.agreements)}{required}."
        if on_user_images:
            changed = [name for share, name in loss.agreements if not share]
            line += f" Changed: {listed(changed, _MOST_NAMED)}." if changed else ""
            line += (
                f" On other such images the share may be as low as {math.floor(100 * loss.share_between()[0])}% "
                f"({TOP1_CONFIDENCE:.0%} confidence)."
            )
        lines.append(line)
    return "\n".join(lines)


def _output_suffix(loss: OutputLoss) -> str:
    return f" of {loss.output.title}" if loss.output.name else ""
