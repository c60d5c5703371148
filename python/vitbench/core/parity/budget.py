"""What a budget asks of all the images together, and its findings. docs/method.md gives the reasons."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vitbench.core.findings.decision import Decision
from vitbench.core.parity.assessments import Fault, distances, faults_in
from vitbench.core.parity.loss import Losses, OutputLoss
from vitbench.core.parity.standard import ROUNDING_OF_A_COSINE, Exact, WithinBudget, of_what_varies, variation_of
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


def judged(standard: WithinBudget, checks: Sequence[Check], over: Sequence[Fault], parity: Parity) -> Decision:
    """Of a case that has no other fault. `over` are its calls that are beyond the budget."""
    answers, budget, why = standard.answers, standard.budget, standard.why_lossy
    is_exact = not answers.allow_for_a_loss and not faults_in(Exact(answers), checks)
    if budget is None and is_exact:
        return Decision(Verdict.OK, (), parity)
    own = Losses.of(answers, checks, lambda probe: probe.varies is Varies.USERS)
    losses = own if own.images else Losses.of(answers, checks, lambda probe: probe.varies is Varies.DRAWN)
    figures, parity = (
        _figures(losses, budget or Budget(), own is losses),
        _with_losses(parity, losses, budget, own is losses),
    )
    if budget is None:
        return Decision(None, [_lacks_a_budget(str(why), figures, losses, own is losses)], parity)
    if not own.images:
        message = "None of your images could be checked, so there is nothing to judge the budget on."
        remedy = f"Use images to which eager has a finite answer {_WHERE}."
        return Decision(Verdict.UNVERIFIABLE, [Finding(Kind.BLIND_OUTPUT, message, remedy)], parity)
    if beyond := [*_of_single_calls(answers, over), *short_shares(standard, checks), *_unexplained(standard, checks)]:
        message = f"It is beyond its budget: {beyond[0]}.\n{figures}"
        remedy = (
            "Do not ship this file. `vitbench explain` ranks its layers by error, and `vitbench tune` spares the worst."
        )
        return Decision(Verdict.BROKEN, [Finding(Kind.OVER_BUDGET, message, remedy)], parity)
    if (doubt := _cannot_fail(standard, losses, budget, figures)) is not None:
        return Decision(Verdict.UNVERIFIABLE, [doubt], parity)
    if is_exact:
        return Decision(Verdict.OK, (), parity)
    lines = [
        f"It is not exact{f' ({why})' if why else ''}, and is within its budget. {figures}",
        *_dtypes(answers, checks),
    ]
    remedy = "" if budget.max_accuracy_drop else "To see what that costs in accuracy, give --validation."
    lossy = Finding(Kind.LOSSY, "\n".join(lines), remedy)
    return Decision(Verdict.OK, [lossy, *_held_loosely(standard, checks, losses, budget)], parity)


def _of_single_calls(answers: Answers, over: Sequence[Fault]) -> Iterator[str]:
    for check, found in sorted(over, key=lambda each: -each[1].ratio):
        probe = answers.probes[check.probe]
        yield found.why if probe.varies is Varies.USERS else f"at {probe.label}, {found.why}"


def short_shares(standard: WithinBudget, checks: Sequence[Check]) -> Iterator[str]:
    """Where too few of the user's images keep their top class or their labels."""
    if (budget := standard.budget) is None:
        return
    answers = standard.answers
    losses = Losses.of(answers, checks, lambda probe: probe.varies is Varies.USERS)
    for loss, least in _least_shares(losses, budget):
        if loss.share < least - ROUNDING_OF_A_COSINE:
            yield _short(loss, least)
    if budget.max_accuracy_drop is not None and budget.min_top1 is None:
        budget = replace(budget, min_top1=min(MIN_TOP1_AT_OTHER_SHAPES, 1 - budget.max_accuracy_drop / 50))
    elsewhere = (probe for probe in answers.probes if probe.user_images and probe.varies is not Varies.USERS)
    for label in dict.fromkeys(probe.label for probe in elsewhere):
        there = Losses.of(answers, checks, lambda probe, label=label: probe.label == label and bool(probe.user_images))  # type: ignore[misc]
        for loss, least in _least_shares(there, budget):
            if loss.share_between(CONFIDENCE_AT_OTHER_SHAPES)[1] < least:
                yield f"at {label}, {_short(loss, least)}"


def _least_shares(losses: Losses, budget: Budget) -> Iterator[tuple[OutputLoss, float]]:
    yield from ((each, budget.min_top1) for each in losses.with_classes if budget.min_top1 is not None)
    for each in losses.with_labels:
        yield each, (each.has_one_label and budget.min_top1) or MIN_LABEL_AGREEMENT


def _short(loss: OutputLoss, least: float) -> str:
    what = "top classes" if loss.output.floating else "labels"
    return f"{loss.share:.1%} of the {what} in {loss.output.title} are eager's, and {least:.1%} must be"


def _constant_cosine(loss: OutputLoss) -> float:
    """Where it is not known, the worst is assumed."""
    return 1.0 if loss.output.constant_cosine is None else loss.output.constant_cosine


def _constant_top1(losses: Losses) -> float | None:
    return min((each.output.constant_top1 or 1.0 for each in losses.with_classes), default=None)


def _with_losses(parity: Parity, losses: Losses, budget: Budget | None, are_users: bool) -> Parity:
    worst, classes = next(iter(losses.with_cosine), None), next(iter(losses.with_classes), None)
    loss = Loss(
        images=losses.images,
        worst_images=tuple(name for _, name in worst.by_cosine[:_MOST_NAMED]) if worst and are_users else (),
        min_cosine=budget.min_cosine if budget else None,
        min_top1=budget.min_top1 if budget else None,
        constant_cosine=min(map(_constant_cosine, losses.with_cosine), default=None) if are_users else None,
        constant_top1=_constant_top1(losses),
        top1_at_least=classes.share_between()[0] if classes else None,
    )
    cosine, share = worst.by_cosine[0][0] if worst else None, classes.share if classes else None
    return replace(parity, cosine=cosine, top1_agreement=share, loss=loss)


def _cannot_fail(standard: WithinBudget, losses: Losses, budget: Budget, figures: str) -> Finding | None:
    cosine, share = min(map(_constant_cosine, losses.with_cosine), default=1), _constant_top1(losses)
    if budget.min_top1 is not None and share is None:
        message = "No output has a row of scores for each image, so there is no top class for --min-top1 to compare."
        return Finding(Kind.BLIND_OUTPUT, message, "Give --min-cosine alone.")
    if budget.max_accuracy_drop is not None:  # Whether that can fail is seen on the validation set.
        return None
    if any(map(standard.is_a_flat_map, range(len(losses.outputs)))):  # What varies in it was judged.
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


def _lacks_a_budget(why: str, figures: str, losses: Losses, are_users: bool) -> Finding:
    flags = "--min-cosine X, --min-top1 X or --max-accuracy-drop POINTS" if losses.with_classes else "--min-cosine X"
    images = "" if are_users else ", and --inputs with real images: figures on drawn ones mean little"
    return Finding(
        Kind.NOT_JUDGED,
        f"It differs from eager on purpose ({why}), and there is no budget. {figures}",
        f"Say how far it may lie from eager: give `export` or `check` {flags}{images}.",
    )


def _dtypes(answers: Answers, checks: Sequence[Check]) -> list[str]:
    outputs = zip(checks[0].outputs, answers.probes[checks[0].probe].due, strict=True)
    pairs = {(own.dtype, due.dtype) for own, due in outputs if due and own.dtype != due.dtype}
    return [f"It returns {own} where eager returns {due}." for own, due in sorted(pairs)]


def _unexplained(standard: WithinBudget, checks: Sequence[Check]) -> Iterator[str]:
    """Where more labels differ than the error in the scores would change in eager."""
    answers, least = standard.answers, standard.budget.min_top1 if standard.budget else None
    for item in dict.fromkeys(probe.item for probe in answers.probes if probe.user_images):
        there = [check for check in checks if answers.probes[check.probe].item == item]
        there = [check for check in there if answers.probes[check.probe].user_images]
        losses, error = Losses.of(answers, there, lambda _: True), _error_of_the_scores(answers, there)
        for loss in losses.with_labels:
            if (slope := loss.output.labels_lost_per_error) is None or (least is not None and loss.share >= least):
                continue
            due = answers.probes[0].due[answers.outputs.index(loss.output)]
            labels = min(due.values if due else 1, MAX_INDEPENDENT_LABELS)
            lost = 1 - replace(loss, agreements=loss.agreements * labels).share_between(CONFIDENCE_AT_OTHER_SHAPES)[1]
            if lost > (explained := LABEL_CHANGE_FACTOR * max(slope, 1.0) * error):
                yield (
                    f"{1 - loss.share:.1%} of the labels in {loss.output.title} differ from eager's, and an error of "
                    f"{error:.2g} in its scores explains {explained:.1%} at most"
                )


def _error_of_the_scores(answers: Answers, checks: Sequence[Check]) -> float:
    """The mean over the images, in the worst floating output."""
    errors = [0.0]
    for index in (index for index, output in enumerate(answers.outputs) if output.floating):
        images = [image for _, distance in distances(answers, checks, index) for image in distance.images]
        errors.append(statistics.fmean([image.error / (image.true_size or 1) for image in images] or [0]))
    return max(errors)


def _held_loosely(standard: WithinBudget, checks: Sequence[Check], losses: Losses, budget: Budget) -> Iterator[Finding]:
    """The outputs in which a wrong answer could meet this budget."""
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
        if any(of_what_varies(image, "", output, budget)[0] > 1 for image in images):
            reached = cosine_text(_constant_cosine(loss))
            message = (
                f"In {output.title}, one constant answer reaches a cosine of {reached}, so the budget says little."
            )
            yield not_checked(Kind.BLIND_OUTPUT, output.name, message, _MORE_IMAGES)


def _figures(losses: Losses, budget: Budget, are_users: bool) -> str:
    noun = "image" if losses.images == 1 else "images"
    lines = [f"On your {losses.images} {noun}:" if are_users else f"On {losses.images} drawn {noun}:"]
    for each in losses.with_cosine[:1]:
        least = "" if budget.min_cosine is None else f", and must be at least {budget.min_cosine}"
        named = ", ".join(f"{name} ({cosine_text(cosine)})" for cosine, name in each.by_cosine[:_MOST_NAMED])
        worst = f" Worst: {named}." if are_users else ""
        lines.append(f"The lowest cosine{_place(each)} is {cosine_text(each.by_cosine[0][0])}{least}.{worst}")
    for each in losses.with_classes[:1]:
        least = "" if budget.min_top1 is None else f", and the budget needs a share of {budget.min_top1}"
        said = f"The top class{_place(each)} is eager's on {each.kept:.0f} of {len(each.agreements)}{least}."
        if are_users:
            changed = [name for share, name in each.agreements if not share]
            said += f" Changed: {listed(changed, _MOST_NAMED)}." if changed else ""
            said += (
                f" On other such images the share may be as low as {math.floor(100 * each.share_between()[0])}% "
                f"({TOP1_CONFIDENCE:.0%} confidence)."
            )
        lines.append(said)
    return "\n".join(lines)


def _place(loss: OutputLoss) -> str:
    return f" of {loss.output.title}" if loss.output.name else ""
