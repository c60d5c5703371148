"""Says where a case goes wrong: from its verdict, or from a launch that returned every module's argument and result."""

import dataclasses
from collections.abc import Sequence

from vitbench.judging.bounds import Bound, beyond
from vitbench.judging.parity import Rule
from vitbench.records.explanation import Layer, Location
from vitbench.records.finding import Kind
from vitbench.records.job import Tap
from vitbench.records.launch import Check, Output
from vitbench.records.result import CaseResult
from vitbench.records.words import Verdict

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
    """What can be said without looking inside."""
    if row.verdict in (Verdict.OK, Verdict.SLOW):
        speedup = row.latency and row.latency.speedup
        return "It computes what eager does" + (f", at {speedup:.2f}× its speed." if speedup else ".")
    if row.verdict is not Verdict.BROKEN:
        return "It could not be held against eager."
    if row.artifact is None:
        return "No route gave a file that runs."
    kinds = [finding.kind for finding in row.findings]
    if effects := [_SIDE_EFFECTS[kind] for kind in kinds if kind in _SIDE_EFFECTS]:
        return f"The fault is a side effect: {', and '.join(effects)}. No module's values differ for that."
    if any(kind in (Kind.LOAD_FAILED, Kind.CALL_FAILED, Kind.CRASHED, Kind.TIMED_OUT) for kind in kinds):
        return "The file fails before it gives a wrong answer."
    return "No module can be named for this kind of fault."


def of_a_later_call(in_a_replay: bool = False) -> Location:
    if in_a_replay:
        return Location(None, "No module can be named: its calls are right, and only a CUDA graph of them is wrong.")
    return Location(
        None,
        "No module can be named: it gives one input a right answer and, in a later call, a wrong one. "
        "So the fault lies in state that it keeps, in memory that is never set, or in what its runtime optimises.",
    )


def locate(rule: Rule, checks: Sequence[Check], taps: Sequence[Tap]) -> Location:
    """`rule` covers the model's own outputs, and then the taps."""
    own = len(rule.bounds) - len(taps)
    final = dataclasses.replace(
        rule, bounds=rule.bounds[:own], eager={key: outputs[:own] for key, outputs in rule.eager.items()}
    )
    answered = [check for check in checks if check.failure is None]

    def own_part(check: Check) -> Check:
        return dataclasses.replace(check, outputs=check.outputs[: len(check.outputs) - len(taps)])

    wrong = next(
        (check for check in answered if final.fault(own_part(check)) or final.unequal([own_part(check)])), None
    )
    if wrong is None:
        raised = next((check.failure for check in checks if check.failure), None)
        return Location(None, VANISHED if raised is None else f"It raises, so no layer can be compared: {raised}")
    if len(wrong.outputs) != len(rule.bounds):
        return Location(
            "", "The export returns another number of outputs than eager, so look at the model's own forward."
        )

    columns = zip(taps, rule.bounds[own:], wrong.outputs[own:], rule.eager[wrong.probe][own:], strict=True)
    layers = tuple(_layer(*column, wrong.probe) for column in columns)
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


def _layer(tap: Tap, bound: Bound, output: Output, eager: Output, probe: int) -> Layer:
    at, distance = "input" if tap.is_input else "output", output.distance
    if distance is None:
        return Layer(tap.module, at, None, bound.allowed, differs=output.shape not in ((0,), eager.shape))
    return Layer(
        tap.module,
        at,
        distance.error,
        bound.allowed,
        bound.eager_is_finite and beyond(bound, distance, probe=probe) is not None,
    )
