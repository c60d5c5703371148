"""Holds a lossy case against its budget. docs/budgets.md gives the reasons."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vitbench.formats import FORMATS
from vitbench.judging.bounds import FACTOR
from vitbench.judging.failures import Correctness
from vitbench.judging.loss import CONFIDENCE, Losses, OutputLoss
from vitbench.judging.lossy_rule import LossyRule
from vitbench.judging.parity import Rule
from vitbench.records.case import Budget
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check
from vitbench.records.result import Loss, Parity
from vitbench.records.words import Verdict, cosine_text, listed

_MOST_NAMED = 3
# An exact float32 file meets a cosine of 1.
_ROUNDING = 1e-9
_NOTABLE_SIZE_RATIO = 1.1
_WHERE = "(as --inputs of `export` or `check`, or in the pairs)"
_MORE_IMAGES = f"Use more real images that differ {_WHERE}, or a tighter budget."


def why_lossy(evidence: Evidence) -> str | None:
    """From how it was made or what its file holds, and never from the size of its error."""
    case, format = evidence.case, FORMATS.get(evidence.case.target.format)
    if case.lowered_to is not None:
        return f"it runs in {case.lowered_to}"
    if format and any(route.lossy and route.name == case.target.route for route in format.routes):
        return f"it comes from the route {case.target.route}"
    return f"it holds {evidence.file_facts.lossy}" if evidence.file_facts and evidence.file_facts.lossy else None


def budget_of(evidence: Evidence) -> Budget | None:
    return evidence.case.budget if evidence.file_facts or why_lossy(evidence) else None


def rule_for_calls(evidence: Evidence, rule: Rule) -> Rule:
    """What each single call of the case is held to."""
    is_lossy = why_lossy(evidence) is not None
    return LossyRule.around(rule, evidence.checks, is_lossy) if is_lossy or budget_of(evidence) else rule


def judged(evidence: Evidence, rule: Rule, checks: Sequence[Check], parity: Parity | None) -> Correctness:
    """Of a case in which `rule_for_calls` found no fault. `rule` is the parity rule."""
    budget, why = budget_of(evidence), why_lossy(evidence)
    is_exact = (budget is None and why is None) or rule.wrong_output(checks) is None
    if budget is None and is_exact:
        return Correctness(Verdict.OK, (), parity)
    losses = Losses.of(rule, checks)
    parity = _with_losses(parity or Parity(), losses, budget or Budget())
    if budget is None:
        return Correctness(None, [_lacks_a_budget(str(why), losses)], parity)
    if losses.are_drawn or not losses.images:
        message = "None of your images could be checked, so there is nothing to judge the budget on."
        remedy = f"Use images to which eager has a finite answer {_WHERE}."
        return Correctness(Verdict.UNVERIFIABLE, [Finding(Kind.BLIND_OUTPUT, message, remedy)], parity)
    if not _meets(budget, _cosines(losses), [each.top1 for each in losses.with_classes]):
        message = f"It is beyond its budget. {_figures(losses, budget)}"
        remedy = "Do not ship this file. Quantise fewer layers, or by channel, or use a wider precision."
        return Correctness(Verdict.BROKEN, [Finding(Kind.OVER_BUDGET, message, remedy)], parity)
    if (doubt := _cannot_fail(losses, budget)) is not None:
        return Correctness(Verdict.UNVERIFIABLE, [doubt], parity)
    if is_exact:
        return Correctness(Verdict.OK, (), parity)
    lossy = _within(why, losses, budget, _other_dtypes(rule, checks))
    return Correctness(Verdict.OK, [lossy, *_not_covered(rule, checks, losses, budget)], parity)


def _meets(budget: Budget, cosines: Iterable[float], shares: Iterable[float]) -> bool:
    parts = ((budget.min_cosine, cosines), (budget.min_top1, shares))
    return all(least is None or all(each >= least - _ROUNDING for each in figures) for least, figures in parts)


def _cosines(losses: Losses) -> list[float]:
    return [each.by_cosine[0][0] for each in losses.with_cosine]


def _constant_cosine(loss: OutputLoss) -> float:
    """Where it is not known, the worst is assumed."""
    return 1.0 if loss.output.constant_cosine is None else loss.output.constant_cosine


def _with_losses(parity: Parity, losses: Losses, budget: Budget) -> Parity:
    worst, classes = next(iter(losses.with_cosine), None), next(iter(losses.with_classes), None)
    named = [name for _, name in worst.by_cosine[:_MOST_NAMED]] if worst and not losses.are_drawn else []
    loss = Loss(
        images=losses.images,
        worst_images=tuple(named),
        min_cosine=budget.min_cosine,
        min_top1=budget.min_top1,
        constant_cosine=None if losses.are_drawn else min(map(_constant_cosine, losses.with_cosine), default=None),
        constant_top1=min((each.constant_top1 for each in losses.with_classes), default=None),
        top1_at_least=classes.top1_at_least if classes else None,
    )
    return replace(
        parity, cosine=worst.cosine if worst else None, top1_agreement=classes.top1 if classes else None, loss=loss
    )


def _cannot_fail(losses: Losses, budget: Budget) -> Finding | None:
    if budget.min_top1 is not None and not losses.with_classes:
        message = "No output has a row of scores for each image, so there is no top class for --min-top1 to compare."
        return Finding(Kind.BLIND_OUTPUT, message, "Give --min-cosine alone.")
    cosines, shares = [*map(_constant_cosine, losses.with_cosine)], [each.constant_top1 for each in losses.with_classes]
    if not _meets(budget, cosines, shares):
        return None
    reached = [f"a cosine of {cosine_text(min(cosines, default=1))}"] if budget.min_cosine is not None else []
    reached += [f"a top-1 share of {min(shares):.3g}"] if budget.min_top1 is not None else []
    message = (
        f"On {_images(losses)} one constant answer reaches {' and '.join(reached)}, "
        f"so a file that ignored its input would meet this budget.\n{_figures(losses, budget)}"
    )
    return Finding(Kind.BLIND_OUTPUT, message, _MORE_IMAGES)


def _lacks_a_budget(why: str, losses: Losses) -> Finding:
    message = f"It differs from eager on purpose ({why}), and there is no budget. {_figures(losses, Budget())}"
    flags = "--min-cosine X or --min-top1 X" if losses.with_classes else "--min-cosine X"
    images = ", and --inputs with real images: figures on drawn ones mean little" if losses.are_drawn else ""
    return Finding(
        Kind.NOT_JUDGED, message, f"Say how far it may lie from eager: give `export` or `check` {flags}{images}."
    )


def _within(why: str | None, losses: Losses, budget: Budget, dtypes: Sequence[str]) -> Finding:
    lines = [f"It is not exact{f' ({why})' if why else ''}, and is within its budget. {_figures(losses, budget)}"]
    lines += [
        f"The values of {_title(each)} are {each.size_ratio:.2f} times eager's, which neither cosine nor top-1 sees."
        for each in losses.outputs
        if not 1 / _NOTABLE_SIZE_RATIO < each.size_ratio < _NOTABLE_SIZE_RATIO
    ]
    return Finding(Kind.LOSSY, "\n".join([*lines, *dtypes]), "Measure your task's own metric before you ship it.")


def _other_dtypes(rule: Rule, checks: Sequence[Check]) -> list[str]:
    first = next(check for check in checks if len(check.outputs) == len(rule.bounds))
    pairs = {(own.dtype, eager.dtype) for own, eager in zip(first.outputs, rule.eager[first.probe], strict=True)}
    return [f"It returns {own} where eager returns {eager}." for own, eager in sorted(pairs) if own != eager]


def _not_covered(rule: Rule, checks: Sequence[Check], losses: Losses, budget: Budget) -> Iterator[Finding]:
    """What a pass of the budget does not vouch for."""
    for each in losses.with_cosine:
        if budget.min_top1 is not None and each in losses.with_classes and each.constant_top1 < budget.min_top1:
            continue
        if budget.min_cosine is None:
            message = (
                f"--min-top1 does not cover {_title(each)}, whose worst cosine is {cosine_text(each.by_cosine[0][0])}."
            )
            yield Finding(Kind.UNCHECKED, message, "Add --min-cosine.")
        elif _constant_cosine(each) >= budget.min_cosine:
            message = (
                f"In {_title(each)}, one constant answer reaches a cosine of {cosine_text(_constant_cosine(each))}."
            )
            yield Finding(Kind.BLIND_OUTPUT, message, _MORE_IMAGES)
    if (unequal := rule.unequal(checks)) is not None:
        message = f"A budget does not cover integer outputs. Under the parity rule, {unequal}."
        yield Finding(Kind.UNCHECKED, message, "Return the scores that they are made from as well.")
    probes = enumerate(rule.facts.probes)
    if others := [index for index, probe in probes if not probe.timed_shape and not probe.user_images]:
        yield _at_other_shapes(LossyRule.around(rule, checks, may_change_dtype=True), others)


def _at_other_shapes(rule: LossyRule, probes: Sequence[int]) -> Finding:
    far = [
        rule.facts.probes[probe].label
        for (bound, probe), error in rule.least_errors.items()
        if probe in probes and error > max(bound.allowed, FACTOR * rule.usual_error(bound))
    ]
    message = "At the other shapes that --dynamic promises, it was held to form and finiteness only."
    message += f" Its error is over {FACTOR} times its usual one at {', '.join(dict.fromkeys(far))}." if far else ""
    return Finding(Kind.UNCHECKED, message, "Give each --batch and --size that you serve.")


def _figures(losses: Losses, budget: Budget) -> str:
    lines = [f"On {_images(losses)}:"]
    for each in losses.with_cosine[:1]:
        least = "" if budget.min_cosine is None else f", and must be at least {budget.min_cosine}"
        named = ", ".join(f"{name} ({cosine_text(cosine)})" for cosine, name in each.by_cosine[:_MOST_NAMED])
        worst = "" if losses.are_drawn else f" Worst: {named}."
        lines.append(f"The lowest cosine{_place(each)} is {cosine_text(each.by_cosine[0][0])}{least}.{worst}")
    for each in losses.with_classes[:1]:
        least = "" if budget.min_top1 is None else f", and the budget needs a share of {budget.min_top1}"
        said = f"In top-1{_place(each)}, {each.kept} of {len(each.images)} agree with eager{least}."
        if not losses.are_drawn:
            changed = [image.name for image in each.images if not image.keeps_class]
            said += f" Changed: {listed(changed, _MOST_NAMED)}." if changed else ""
            said += (
                f" On other such images the share may be as low as {math.floor(100 * each.top1_at_least)}% "
                f"({CONFIDENCE:.0%} confidence)."
            )
        lines.append(said)
    return "\n".join(lines)


def _images(losses: Losses) -> str:
    noun = "image" if losses.images == 1 else "images"
    return f"{losses.images} drawn {noun}" if losses.are_drawn else f"your {losses.images} {noun}"


def _title(loss: OutputLoss) -> str:
    return f"output {loss.output.name!r}" if loss.output.name else "the output"


def _place(loss: OutputLoss) -> str:
    return f" of {_title(loss)}" if loss.output.name else ""
