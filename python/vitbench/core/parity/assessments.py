"""Summarises the assessments of a case's calls: its parity figures, and where and when it is wrong."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from vitbench.core.parity.standard import Assessment, Exact, Standard
from vitbench.records.answers import Answers, Origin, Varies
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check, Distance, Stage
from vitbench.records.result import Parity
from vitbench.records.words import listed

Fault = tuple[Check, Assessment]
_MOST_NAMED = 4


def faults_in(standard: Standard, checks: Iterable[Check]) -> list[Fault]:
    """Returns the calls that are certainly wrong, each with its assessment."""
    return [(check, assessment) for check in checks if (assessment := standard.assess(check)).is_wrong]


def undecided_in(standard: Standard, checks: Iterable[Check]) -> list[Check]:
    """Returns the calls that fail under a lower bound on the noise, but may pass once it is fully measured."""
    return [check for check in checks if standard.assess(check).needs_more_noise]


def needing_noise(standard: Standard, checks: Sequence[Check]) -> list[Check]:
    """Returns the calls whose noise must be measured further before the case can be decided.

    Once one call is certainly not exact, more noise is needed only for outputs that a budget requires to be exact.
    """
    exact, answered = Exact(standard.answers), [check for check in checks if check.failure is None]
    if not faults_in(exact, answered):
        return undecided_in(exact, answered)
    return [] if faults_in(standard, answered) else undecided_in(standard, answered)


def distances(answers: Answers, checks: Iterable[Check], index: int) -> Iterator[tuple[Check, Distance]]:
    """Yields each call in which output `index` could be compared, with that output's distance from the truth."""
    for check in checks:
        if len(check.outputs) == len(answers.outputs) and (distance := check.outputs[index].distance) is not None:
            yield check, distance


def summary(answers: Answers, checks: Sequence[Check]) -> Parity | None:
    """Returns the parity figures of the floating output with the highest error relative to the exact limit."""
    exact, floating = Exact(answers), [index for index, output in enumerate(answers.outputs) if output.floating]
    decided = [check for check in checks if not exact.assess(check).needs_more_noise]
    measured = {index: pairs for index in floating if (pairs := list(distances(answers, decided, index)))}
    if not measured:
        return None
    ratios = {
        index: [min(exact.assess_output(check, index).ratio, 1e30) for check, _ in pairs]
        for index, pairs in measured.items()
    }
    index = max(ratios, key=lambda output: max(ratios[output]))
    pairs, ratio = measured[index], max(ratios[index])
    # For a wrong file, report its worst call. For a right one, report the largest error on the ordinary probes.
    usual = [pair for pair in pairs if answers.probes[pair[0].probe].varies in (Varies.DRAWN, Varies.USERS)] or pairs
    shown = [pairs[ratios[index].index(ratio)]] if ratio > 1 else usual
    all_distances = [distance for _, distance in distances(answers, checks, index)]
    images = [image for distance in all_distances for image in distance.images]
    agreements = [image.agreement for image in images if image.agreement is not None]
    answered = [answers.probes[probe] for probe in {check.probe for check in checks if check.failure is None}]
    return Parity(
        error=max(distance.error for _, distance in shown),
        allowed=max(expected.allowed for check, _ in shown if (expected := answers.probes[check.probe].due[index])),
        output=answers.outputs[index].name or None,
        eager_error=answers.outputs[index].eager_error,
        share_of_limit=ratio,
        max_abs_error=max(distance.max_abs_error for distance in all_distances),
        cosine=min((image.cosine for image in images if image.cosine is not None), default=None),
        top1_agreement=statistics.fmean(agreements) if agreements else None,
        images=sum(probe.images for probe in answered),
    )


def tie_findings(answers: Answers, checks: Sequence[Check]) -> Iterator[Finding]:
    """Yields a finding if rows were reordered or labels differed, and this was allowed because scores were tied."""
    ties = []
    for index, output in enumerate(answers.outputs):
        measured = [distance for _, distance in distances(answers, checks, index)]
        if rows := max((distance.moved_rows for distance in measured), default=0):
            ties.append(f"up to {rows} rows of {output.title} come in another order")
        if labels := max((distance.tied_labels for distance in measured), default=0):
            ties.append(f"up to {labels} values of {output.title} differ")
    if ties:
        message = f"Where scores lie so close that rounding decides: {'; '.join(ties)}."
        yield Finding(Kind.TIES, message, "Whatever reads these outputs must not count on how a tie falls.")


def wrong_output(answers: Answers, faults: Sequence[Fault], checks: Sequence[Check]) -> Finding:
    """Builds the finding for a wrong output, which says on which probes the file was wrong and on which right."""
    message, remedy = _message_and_remedy(answers, faults, checks)
    return Finding(Kind.WRONG_OUTPUT, message, f"Do not ship this file. {remedy}")


def _message_and_remedy(answers: Answers, faults: Sequence[Fault], checks: Sequence[Check]) -> tuple[str, str]:
    """Describes the pattern that the faults follow (an argument, a shape, a later call, ...) and how to fix it."""

    def labels(probes: Iterable[int]) -> str:
        return ", ".join(dict.fromkeys(answers.probes[probe].label for probe in sorted(probes)))

    # Once one call is certainly wrong, no more noise is measured. Undecided calls go by the estimated limit.
    exact = Exact(answers)
    undecided = undecided_in(exact, checks) if all(exact.assess(check).is_wrong for check, _ in faults) else []
    wrong = {check.probe for check, _ in faults} | {check.probe for check in undecided if exact.excess(check) > 1}
    right = {check.probe for check in checks} - wrong - {check.probe for check in undecided}
    probe_kinds, probe_count = {answers.probes[probe].varies for probe in wrong}, len({check.probe for check in checks})
    (first, assessment), worst_reason = faults[0], max(faults, key=lambda fault: fault[1].ratio)[1].why.rstrip(".")
    fault, varies = assessment.why.rstrip("."), answers.probes[first.probe].varies
    if varies is Varies.ARGUMENT:
        rest = labels(probe for probe in wrong if answers.probes[probe].label != labels([first.probe]))
        others = f" It is wrong with {rest} too." if rest else ""
        return (
            f"With {labels([first.probe])}, {fault}.{others}\nRight with the usual arguments.",
            "The export fixed, lost or mishandles that argument. A value that is meant to be fixed must be no tensor.",
        )
    if varies is Varies.SHAPE:
        at_fault = {answers.probes[probe].label for probe in wrong}
        shapes = [probe for probe in right if answers.probes[probe].varies in (Varies.DRAWN, Varies.SHAPE)]
        shapes = [probe for probe in shapes if answers.probes[probe].label not in at_fault]
        return (
            f"Wrong at {labels(probe for probe in wrong if answers.probes[probe].varies is Varies.SHAPE)}. "
            f"At {labels([first.probe])}, {fault}.\nRight at {labels(shapes)}.",
            "The export fixed a length that the file or --dynamic promises to leave free. Export it another way, "
            "or for one shape. --dynamic says which shapes you serve, and `--dynamic none` that you serve one.",
        )
    if all(check.stage is Stage.REPLAY for check, _ in faults):
        return (
            f"Right when it is called, and wrong when it is replayed as a CUDA graph: {fault}.",
            "A graph repeats the GPU's work only: look for a step on the CPU.",
        )
    if right and all(answers.probes[probe].is_contiguous == (probe in right) for probe in right | wrong):
        return (
            f"Wrong on your inputs, which come with the strides that their preprocessing gives them: {worst_reason}.\n"
            "Right on contiguous inputs.",
            "It reads its input's memory in one fixed order. Add .contiguous() to the preprocessing, wherever it runs.",
        )
    if probe_kinds == {Varies.PLAIN} and right:
        return (
            f"Wrong on {labels(wrong)}: {worst_reason}.\nRight on the other {len(right)} probes.",
            "Look for a branch on the input's values, of which tracing keeps one side, "
            "or a division by something that such an image makes zero.",
        )
    if first.calls > 1 and 0 < first.differing_calls < first.calls / 2:
        return (
            f"Given the same input {first.calls} times, it gave another answer in {first.differing_calls} of "
            f"those calls, and a wrong one: {fault}.",
            "Look for state that it keeps, memory that is never set, or a race.",
        )
    if any(check.probe == first.probe and check not in undecided for check in checks[: checks.index(first)]):
        when = "after warm-up" if first.stage is not Stage.FIRST_CALLS else "on a later one"
        return (
            f"Right on its first call, and wrong {when}: {fault}.",
            "It keeps state that eager does not, or the optimiser broke it. "
            "Look for a buffer that is written in place.",
        )
    message = f"Wrong on {len(wrong)} of {probe_count} probes: {worst_reason}."
    images = [name for probe in sorted(wrong) for name in answers.probes[probe].user_images if name]
    if images and right:
        message += f"\nOf your images, those probes hold {listed(list(dict.fromkeys(images)), _MOST_NAMED)}."
    if answers.origin is Origin.MODEL:
        return message, "Export it another way, or mend the layer that differs."
    return message, f"If it is far off, see whether it has other weights than {answers.origin} had."
