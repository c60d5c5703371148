"""Says where a case goes wrong: from its verdict, or from a launch that returned every module's argument and result."""

from collections.abc import Sequence

from vitbench.core.parity.standard import Standard
from vitbench.features.explain.records import Layer, Location
from vitbench.records.finding import Kind
from vitbench.records.job import Tap
from vitbench.records.launch import Check
from vitbench.records.result import CaseResult
from vitbench.records.words import RIGHT_VERDICTS, Verdict

VANISHED = (
    "The fault vanishes when the model is exported again so that it returns every layer's values. "
    "That changes what a compiler may fuse or fold, so the fault probably lies in such an optimisation, "
    "unless the file or the model has changed since. "
    "No module can be named."
)
_SIDE_EFFECTS: dict[str, str] = {
    Kind.CHANGES_INPUT: "it writes into its input, and eager does not",
    Kind.REUSES_OUTPUT: "its output shares memory with its input or with another call's output",
}


def of_verdict(row: CaseResult) -> str:
    """Returns the summary that follows from the case's verdict alone, without looking inside the file."""
    if row.verdict in RIGHT_VERDICTS:
        speedup = row.latency and row.latency.speedup
        is_lossy = any(finding.kind == Kind.LOSSY for finding in row.findings)
        how = "It is not exact, and is within its budget" if is_lossy else "It computes what eager does"
        return how + (f", at {speedup:.2f}× its speed." if speedup else ".")
    if row.verdict is None and row.parity and row.parity.loss:
        return "It differs from eager on purpose, and has no budget."
    if row.verdict is not Verdict.BROKEN:
        return "It could not be held against eager."
    if row.artifact is None:
        return "No route gave a file that runs."
    kinds = [finding.kind for finding in row.findings]
    if Kind.OVER_BUDGET in kinds:
        return "It is beyond its budget."
    if effects := [_SIDE_EFFECTS[kind] for kind in kinds if kind in _SIDE_EFFECTS]:
        return f"The fault is a side effect: {', and '.join(effects)}. No module's values differ for that."
    if any(kind in (Kind.LOAD_FAILED, Kind.CALL_FAILED, Kind.CRASHED, Kind.TIMED_OUT) for kind in kinds):
        return "The file fails before it gives a wrong answer."
    return "No module can be named for this kind of fault."


def of_a_later_call(in_a_replay: bool = False) -> Location:
    """Describes a fault that shows only in a repeated call, or in the replay of a CUDA graph."""
    if in_a_replay:
        return Location(None, "No module can be named: its calls are right, and only a CUDA graph of them is wrong.")
    return Location(
        None,
        "No module can be named: it gives one input a right answer and, in a later call, a wrong one. "
        "So the fault lies in state that it keeps, in memory that is never set, or in what its runtime optimises.",
    )


def locate(standard: Standard, checks: Sequence[Check], taps: Sequence[Tap]) -> Location:
    """Finds the first module that differs in a wrong check. `standard` covers the model's outputs, then the taps."""
    total = len(standard.answers.outputs)
    first_tap = total - len(taps)

    def is_wrong(check: Check) -> bool:
        return len(check.outputs) != total or any(
            standard.assess_output(check, index).is_wrong for index in range(first_tap)
        )

    wrong = next((check for check in checks if check.failure is None and is_wrong(check)), None)
    if wrong is None:
        raised = next((check.failure for check in checks if check.failure), None)
        return Location(None, VANISHED if raised is None else f"It raises, so no layer can be compared: {raised}")
    if len(wrong.outputs) != total:
        return Location(
            "", "The export returns another number of outputs than eager, so look at the model's own forward."
        )

    layers = tuple(_layer(tap, standard, wrong, index) for index, tap in enumerate(taps, first_tap))
    first = next((index for index, layer in enumerate(layers) if layer.differs), None)
    if first is None:
        return Location(
            "",
            "Every module agrees with eager, so the fault lies in the model's own forward, after the last of them.",
            layers,
        )
    if first > 0 and layers[first - 1].error is None:
        skipped = taps[first - 1].module
        return Location(skipped, f"The export never calls {skipped}, and what follows it differs.", layers)
    tap, layer = taps[first], layers[first]
    where = f"what it passes to {tap.module}" if tap.is_input else "its output"
    how = (
        "has another shape"
        if layer.error is None
        else f"has an error of {layer.error:.2g}, where {layer.allowed:.2g} is allowed"
    )
    return Location(
        tap.author, f"The first module that differs is {tap.author or 'the model itself'}: {where} {how}.", layers
    )


def _layer(tap: Tap, standard: Standard, check: Check, index: int) -> Layer:
    """Compares one tap with eager's. A tap that the export never reached is empty, and does not count as differing."""
    output, expected = check.outputs[index], standard.probe_of(check).due[index]
    is_compared = output.shape != (0,)
    return Layer(
        tap.module,
        "input" if tap.is_input else "output",
        output.distance.error if output.distance else None,
        expected.allowed if expected else 0.0,
        differs=is_compared and standard.assess_output(check, index).is_wrong,
    )
