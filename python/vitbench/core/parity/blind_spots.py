"""Finds why a check could not fail, or is weaker than it looks. All of this is known before any file is called."""

from vitbench.records.answers import Answers, OutputInfo, Varies
from vitbench.records.checklist import CheckItem
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.limits import MAX_TIED_SHARE, MIN_RESPONSE
from vitbench.records.manifest import ModelFacts
from vitbench.records.words import Precision, listed


def doubts(answers: Answers, precision: Precision) -> list[Finding]:
    """Returns a finding if the reference outputs are unfit to expose a wrong file, and otherwise an empty list."""
    floating = [output for output in answers.outputs if output.floating]
    if overflowing := next((output for output in answers.outputs if not output.is_finite), None):
        message = (
            f"In {precision}, eager's {overflowing.title.removeprefix('the ')} is not finite, "
            "and in a wider precision it is fine."
        )
        remedy = "The model itself fails at this precision. Try bfloat16 or float32."
        return [Finding(Kind.EAGER_NONFINITE, message, remedy)]
    if tied_output := next((output for output in answers.outputs if not output.is_compared), None):
        message = f"On most probes, rounding decides how many values {tied_output.title} has, so it cannot be compared."
        remedy = "Check it in float32, or return a fixed number of rows. --output leaves it out."
        return [Finding(Kind.BLIND_OUTPUT, message, remedy)]
    shaped = [probe for probe in answers.probes if probe.varies is Varies.SHAPE]
    compared = {probe.label for probe in shaped if probe.is_wholly_compared}
    if tied := [*dict.fromkeys(probe.label for probe in shaped if probe.label not in compared)]:
        message = f"At {listed(tied, 6)}, rounding decides how many values an output has, so it cannot be compared."
        remedy = "Check it in float32, return a fixed number of rows, or leave that shape out of --dynamic."
        return [Finding(Kind.BLIND_OUTPUT, message, remedy)]
    if not floating:
        message = "The model has no floating output, and equal labels can hide a wrong computation."
        return [Finding(Kind.BLIND_OUTPUT, message, "Return the scores as well.")]
    most_responsive = max(floating, key=lambda output: output.response)
    return [_unresponsive_finding(most_responsive)] if most_responsive.response < MIN_RESPONSE else []


def output_blind_spots(answers: Answers, name: str) -> list[Finding]:
    """Returns the reasons why an error in this output might go unseen. A constant output is still fully compared."""
    findings = []
    for output in (output for output in answers.outputs if output.name == name):
        if output.floating and 0 < output.response < MIN_RESPONSE:
            findings.append(_unresponsive_finding(output))
        elif output.tied_share > MAX_TIED_SHARE:
            message = f"Rounding alone can change so much of {output.title} that only gross faults would show there."
            findings.append(Finding(Kind.BLIND_OUTPUT, message, "Check it in float32."))
    return [not_checked(Kind.BLIND_OUTPUT, name, finding.message, finding.remedy) for finding in findings]


def tied_probe_findings(answers: Answers, item: CheckItem) -> list[Finding]:
    """Reports the item's probes on which a tie kept an output from being compared. It is unchecked if all are."""
    probes = [probe for probe in answers.probes if probe.item == item]
    if not (tied := [probe for probe in probes if not probe.is_wholly_compared]):
        return []
    outputs = [
        output.title for index, output in enumerate(answers.outputs) if any(not probe.due[index] for probe in tied)
    ]
    labels = listed(list(dict.fromkeys(probe.label for probe in tied)), 6)
    message = (
        f"On {len(tied)} of {len(probes)} such probes ({labels}), rounding decides how many values "
        f"{' and '.join(outputs)} has, so it was not compared there."
    )
    remedy = "Return a fixed number of rows, or check it in float32."
    if len(tied) < len(probes):
        return [Finding(Kind.TIES, message, remedy)]
    return [not_checked(Kind.UNCHECKED, "ties", message, remedy)]


def caveats(facts: ModelFacts) -> list[Finding]:
    """Returns findings on how this model's check differs from the usual: it is stateful, or cannot run in float64."""
    findings = []
    if facts.stateful:
        message = "Eager answers one probe differently each time, so each probe is checked once, in eager's order."
        remedy = "If the model should have no state, look for a buffer that it updates."
        findings.append(Finding(Kind.STATEFUL, message, remedy))
    if facts.float64_problem is not None:
        message = f"The model does not run in float64, so float32 is taken as exact. {facts.float64_problem}"
        findings.append(Finding(Kind.FLOAT32_TRUTH, message, "Take dtypes from the input, in place of a fixed one."))
    return findings


def unrepeatable(error: float | None) -> Finding:
    return Finding(
        Kind.UNREPEATABLE,
        f"Two fresh copies of eager differ{f' by {error:.2g}' if error else ''}, which is more than rounding.",
        "If the model's code has changed, export again. "
        "Otherwise look for randomness that eval() and seeding do not stop.",
    )


def _unresponsive_finding(output: OutputInfo) -> Finding:
    return Finding(
        Kind.BLIND_OUTPUT,
        f"From image to image {output.title} moves by only {output.response:.2g} times what rounding is allowed, "
        "so a file that ignored its input could pass there.",
        "Use weights under which it responds, real images (--inputs), or float32.",
    )
