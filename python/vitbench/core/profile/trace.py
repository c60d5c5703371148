"""Reads the steps of one call from a trace of torch's profiler."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vitbench.records.profile import (
    BETWEEN_OPERATORS,
    DIRECT_PRODUCT,
    GENERATED_CODE,
    RESOLVING,
    ProfileStep,
    undisturbed,
)

Event = Mapping[str, Any]

MODULE_MARK, UNKNOWN_MODULE_MARK = "module: ", "module?"
"""The names of annotations that say which module runs from then on."""
_KERNELS, _LAUNCHES = ("kernel", "gpu_memcpy", "gpu_memset"), ("cuda_runtime", "cuda_driver")
# The profiler and the marks lengthen each gap between operators, so a short one tells nothing about a module.
_LEAST_GAP_US = 150


def steps_of(trace: Sequence[Event], call_name: str, *, is_compiled: bool = False) -> list[ProfileStep]:
    """Returns the steps of the calls with that name. In compiled code, the gaps are the generated kernels."""
    events = sorted(
        (event for event in trace if event.get("ph") == "X"), key=lambda event: (event["ts"], -event["dur"])
    )
    calls = (event for event in events if event.get("cat") == "user_annotation" and event["name"] == call_name)
    return undisturbed([_steps_in(call, events, is_compiled) for call in calls])


def _steps_in(call: Event, events: Sequence[Event], is_compiled: bool) -> list[ProfileStep]:
    inside = [event for event in events if call["ts"] <= event["ts"] < _end(call)]
    marks = [event for event in inside if event.get("cat") == "user_annotation" and event["name"].startswith("module")]
    mark_times = [mark["ts"] for mark in marks]

    def module_at(time: float) -> str | None:
        name = marks[index - 1]["name"] if (index := bisect_right(mark_times, time)) else UNKNOWN_MODULE_MARK
        return None if name == UNKNOWN_MODULE_MARK else name.removeprefix(MODULE_MARK)

    operators = [
        event
        for event in inside
        if event.get("cat") == "cpu_op" and "::" in event["name"] and event["tid"] == call["tid"]
    ]
    timeline, free_from = list[tuple[float, ProfileStep]](), call["ts"]
    end_of_call: list[Event] = [{"ts": _end(call), "dur": 0}]
    for outer, *inner in [*_nested(operators), end_of_call]:
        starts = [free_from, *mark_times[bisect_right(mark_times, free_from) : bisect_right(mark_times, outer["ts"])]]
        for start, end in zip(starts, [*starts[1:], outer["ts"]], strict=True):
            if is_compiled or end - start > _LEAST_GAP_US:
                gap = ProfileStep(GENERATED_CODE if is_compiled else BETWEEN_OPERATORS, end - start, module_at(start))
                timeline.append((start, gap))
        if "name" in outer:
            step = _operator_step(outer, inner, module_at(outer["ts"]))
            timeline.append((outer["ts"], _as_a_direct_product(step, outer, timeline) if is_compiled else step))
        free_from = _end(outer)
    kernels = [event for event in inside if event.get("cat") in _KERNELS]
    return _by_kernels(timeline, kernels, inside) if kernels else [step for _, step in timeline]


def _operator_step(event: Event, inner: Sequence[Event], marked_module: str | None) -> ProfileStep:
    module, dtype = (
        _scripted_module(event) or marked_module,
        next(iter(event.get("args", {}).get("Input type", ())), None),
    )
    return ProfileStep(
        event["name"], event["dur"], module, _width(event), tuple(_self_times([event, *inner])), dtype=dtype
    )


def _as_a_direct_product(step: ProfileStep, event: Event, earlier: Sequence[tuple[float, ProfileStep]]) -> ProfileStep:
    """Compiled code calls BLAS directly. All that shows is that it first resolves its result and its operands."""
    goes_on = len(earlier) > 1 and earlier[-2][1].operator in (DIRECT_PRODUCT, RESOLVING) and earlier[-1][1].time_us < 5
    if step.operator != RESOLVING or goes_on:
        return step
    (result, *_) = event.get("args", {}).get("Input Dims") or [[]]
    return replace(step, operator=DIRECT_PRODUCT, width=result[-1] if result else None, parts=())


def _end(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def _nested(operators: Sequence[Event]) -> list[list[Event]]:
    """Groups each outermost operator with those that it calls."""
    groups: list[list[Event]] = []
    for event in operators:
        if groups and event["ts"] < _end(groups[-1][0]):
            groups[-1].append(event)
        else:
            groups.append([event])
    return groups


def _self_times(events: Sequence[Event]) -> Iterator[tuple[str, float]]:
    """Returns each operator's time, without that of the operators which it calls."""
    self_us, callers = [event["dur"] for event in events], list[int]()
    for index, event in enumerate(events):
        while callers and _end(events[callers[-1]]) <= event["ts"]:
            callers.pop()
        if callers:
            self_us[callers[-1]] -= event["dur"]
        callers.append(index)
    return zip((event["name"] for event in events), self_us, strict=True)


def _scripted_module(operator: Event) -> str | None:
    """Reads a path such as `TOP(ViT)::forward.blocks(Sequential)::forward.0(Block)::forward.aten::add`."""
    names = re.findall(r"(\w+)\([^()]*\)::\w+", operator.get("args", {}).get("Module Hierarchy", ""))
    # A file that has lost its structure says that every operator is the root's.
    return ".".join(name for name in names if name not in ("TOP", "SELF")) or None


def _width(operator: Event) -> int | None:
    """Returns the number of columns that a matrix product gives. A linear layer's weight is transposed."""
    shapes = operator.get("args", {}).get("Input Dims", ())
    matrices = [shape for shape in shapes if len(shape) > 1 and isinstance(shape[0], int)]
    return int(matrices[-1][0 if "linear" in operator["name"] else -1]) if len(matrices) > 1 else None


def _by_kernels(
    timeline: Sequence[tuple[float, ProfileStep]], kernels: Sequence[Event], events: Sequence[Event]
) -> list[ProfileStep]:
    """On a GPU, a step takes as long as the kernels that were launched during it."""
    launched = {event["args"].get("correlation"): event["ts"] for event in events if event.get("cat") in _LAUNCHES}
    starts, parts = [start for start, _ in timeline], [list[tuple[str, float]]() for _ in timeline]
    for kernel in kernels if timeline else ():
        launch = launched.get(kernel.get("args", {}).get("correlation")) or kernel["ts"]
        parts[max(0, bisect_right(starts, launch) - 1)].append((kernel["name"], kernel["dur"]))
    return [
        replace(step, time_us=sum(time_us for _, time_us in launched_here), parts=tuple(launched_here))
        for (_, step), launched_here in zip(timeline, parts, strict=True)
        if launched_here
    ]
