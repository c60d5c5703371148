"""Recognises the known causes of a slow export in its profile."""

import re

from vitbench.core.profile.placing import family_of
from vitbench.core.profile.times import Times, by_module, costliest_operator
from vitbench.features.explain.records import FoundCause
from vitbench.records.finding import Kind
from vitbench.records.profile import BETWEEN_OPERATORS, GENERATED_CODE, ProfileStep, SlowCause
from vitbench.records.result import CaseResult

_LEAST_SHARE = 0.1
_SOFTMAX = re.compile(r"softmax", re.IGNORECASE)
_INTEGER = re.compile(r"Integer|QLinear|Quantize|NBits|quantized::|int8|int4")
_COPY = re.compile(r"Transpose|Reorder|Memcpy|aten::(copy_|contiguous|clone|reshape|to_mkldnn|to_dense)$")
# For each cause: what it is, and what to do about it.
_WORDS = {
    SlowCause.UNFUSED_ATTENTION: (
        "Eager fuses its attention, and the file writes out the whole matrix",
        "Export it so that attention stays one operator.",
    ),
    SlowCause.SLOW_INTEGER_OPERATOR: (
        "An integer operator has no fast kernel here, and is slower than eager's float one",
        "Quantise only the matrix products, and leave the other operators in float.",
    ),
    SlowCause.SHAPE_ARITHMETIC: (
        "Each call computes again what depends only on the input's shape",
        "Export it at a fixed size, so that this becomes constants.",
    ),
    SlowCause.FALLBACK: (
        "Some operators fall back to eager's kernel, to a reference kernel or to the CPU",
        "Write that part of the model in operators that this format has a kernel for.",
    ),
    SlowCause.LAYOUT_COPIES: (
        "Values are copied from one layout to another",
        "Keep one layout through that part of the model, and drop any needless `contiguous`.",
    ),
}


def causes_in(times: Times, case: CaseResult, *, is_compiled: bool) -> list[FoundCause]:
    """Returns the causes that take a tenth of the call or more, the costliest first."""
    causes = []
    for cause, steps in sorted(_steps_by_cause(times, is_compiled).items(), key=lambda item: -times.share(item[1])):
        # Eager copies too, so only what the file adds to that counts.
        in_eager = filter(_is_a_copy, times.eager_steps) if cause is SlowCause.LAYOUT_COPIES else ()
        if times.share(steps) - times.share(in_eager) >= _LEAST_SHARE:
            (what, remedy), modules = _WORDS[cause], by_module(steps)
            operator = costliest_operator(steps)
            message = (
                f"{what}. That is {times.share(steps):.0%} of the call, in {len(steps):,} operators such as {operator}."
            )
            causes.append(
                FoundCause(cause, max(modules, key=modules.__getitem__, default=None), remedy, message=message)
            )
    recompiles = (finding for finding in case.findings if finding.kind == Kind.RECOMPILES)
    return causes + [
        FoundCause(SlowCause.RECOMPILING, None, finding.remedy, message=finding.message) for finding in recompiles
    ]


def _is_a_copy(step: ProfileStep) -> bool:
    return _COPY.search(step.operator) is not None and family_of(step) is None


def _steps_by_cause(times: Times, is_compiled: bool) -> dict[SlowCause, list[ProfileStep]]:
    fused = {step.module for step in times.eager_steps if family_of(step) == "attention"}
    unfused = fused & {step.module for step in times.steps if _SOFTMAX.search(step.operator)}
    slower = {row.module for row in times.modules if row.time_us > row.eager_time_us}

    def cause_of(step: ProfileStep) -> SlowCause | None:
        if step.cause is not None:
            return step.cause
        if _INTEGER.search(step.operator):
            return SlowCause.SLOW_INTEGER_OPERATOR if step.module in slower else None
        if step.module in unfused:
            return SlowCause.UNFUSED_ATTENTION
        if _is_a_copy(step):
            return SlowCause.LAYOUT_COPIES
        is_an_operator = step.operator not in (GENERATED_CODE, BETWEEN_OPERATORS)
        return SlowCause.FALLBACK if is_compiled and is_an_operator and family_of(step) is None else None

    by_cause: dict[SlowCause, list[ProfileStep]] = {}
    for step in times.steps:
        if (cause := cause_of(step)) is not None:
            by_cause.setdefault(cause, []).append(step)
    return by_cause
