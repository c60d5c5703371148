"""Finds a file's side effects on its inputs and outputs. Those that eager has too are allowed."""

from collections.abc import Sequence

from vitbench.records.answers import Answers
from vitbench.records.finding import Finding, Kind
from vitbench.records.launch import Check


def effects_of(checks: Sequence[Check]) -> dict[str, tuple[int, ...]]:
    """Returns the indexes of the affected tensors, by side effect."""
    effects = ("changed_inputs", "views_of_inputs", "overwritten_outputs")
    return {name: tuple(sorted({index for check in checks for index in getattr(check, name)})) for name in effects}


def side_effects(checks: Sequence[Check], eager: Sequence[Check], answers: Answers) -> list[Finding]:
    file_effects, eager_effects = effects_of(checks), effects_of(eager)

    def unlike_eager(effect: str) -> list[int]:
        return sorted({*file_effects[effect]} - {*eager_effects[effect], *answers.side_effects.get(effect, ())})

    def outputs(indexes: Sequence[int]) -> str:
        names = [output.name for index, output in enumerate(answers.outputs) if index in indexes and output.name]
        return f"output {', '.join(map(repr, names))}" if names else "output"

    findings = []
    if changed := unlike_eager("changed_inputs"):
        which = "" if changed == [0] else f" (tensor {', '.join(str(index + 1) for index in changed)} of its arguments)"
        message = f"It writes to its input{which}, which eager leaves alone. A caller cannot use it again."
        remedy = "Look for an in-place operation on the input, perhaps behind a copy that the export dropped."
        findings.append(Finding(Kind.CHANGES_INPUT, message, remedy))
    if views := unlike_eager("views_of_inputs"):
        message = f"Its {outputs(views)} is a view of its input, and eager's is not. Refilling the input changes it."
        remedy = "Look for a copy that the export dropped, or clone that output where the file is called."
        findings.append(Finding(Kind.REUSES_OUTPUT, message, remedy))
    if reused := unlike_eager("overwritten_outputs"):
        message = f"A later call overwrites the {outputs(reused)} of an earlier one, and in eager it does not."
        remedy = (
            "Look for a tensor that forward makes and fills, which the export turned into a constant. "
            "Make it from the input, as in x.new_empty(...)."
        )
        findings.append(Finding(Kind.REUSES_OUTPUT, message, remedy))
    return findings
