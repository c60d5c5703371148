"""Finds the first module that differs, in a launch that returned every module's argument and result."""

import dataclasses
from collections.abc import Sequence

from vitbench.judge.bounds import Bound, beyond
from vitbench.judge.parity import Rule
from vitbench.records.explanation import Layer, Location
from vitbench.records.job import Tap
from vitbench.records.launch import Check, Output

VANISHED = (
    "The fault vanishes when the model is exported again with its intermediates exposed. That changes what a compiler "
    "may fuse or fold, so the fault probably lies in such an optimisation, unless the file or the model has "
    "changed since. "
    "No module can be named."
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
