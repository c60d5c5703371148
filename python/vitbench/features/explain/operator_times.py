"""Where the time of a call goes, from a trace of torch's profiler."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vitbench.features.explain.records import Operator
from vitbench.records.target import EAGER

Event = Mapping[str, Any]

_KERNELS = ("kernel", "gpu_memcpy", "gpu_memset")
_REST_ON_A_GPU, _REST_ON_THE_CPU = "(the GPU waits for the host)", "(generated code, or between operators)"


def operators(trace: Sequence[Event], format: str) -> tuple[Operator, ...]:
    """Returns the operators of `format` and of eager, the costliest first. Each side's times add up to one call."""
    events = sorted(
        (event for event in trace if event.get("ph") == "X"), key=lambda event: (event["ts"], -event["dur"])
    )
    (calls, times), (eager_calls, eager_times) = _per_call(events, format), _per_call(events, EAGER)
    rows = [
        Operator(name, calls.get(name, 0), times.get(name, 0), eager_calls.get(name, 0), eager_times.get(name, 0))
        for name in {**times, **eager_times}
    ]
    return tuple(sorted(rows, key=lambda row: -max(row.time_us, row.eager_time_us)))


def summary(rows: Sequence[Operator]) -> str:
    """Names the operator that loses the most time against eager."""
    worst = max(rows, key=lambda row: row.time_us - row.eager_time_us)
    if worst.time_us <= worst.eager_time_us:
        return "Under the profiler, nothing takes longer than it does in eager."
    share = (worst.time_us - worst.eager_time_us) / sum(row.eager_time_us for row in rows)
    return f"The most time is lost in {worst.name}, which adds {share:.0%} to a call of eager."


def _per_call(events: Sequence[Event], format: str) -> tuple[dict[str, float], dict[str, float]]:
    """Returns each operator's count and time per call. A call waits for the GPU, so its kernels lie within it."""
    calls = [event for event in events if event.get("cat") == "user_annotation" and event["name"] == format]
    on_gpu = any(event.get("cat") in _KERNELS for event in events)
    counts, times = Counter[str](), Counter[str]()
    for call in calls:
        inside = [event for event in events if call["ts"] <= event["ts"] < call["ts"] + call["dur"]]
        if on_gpu:
            spent = [(event["name"], event["dur"]) for event in inside if event.get("cat") in _KERNELS]
        else:
            spent = list(_self_times([op for op in inside if op.get("cat") == "cpu_op" and op["tid"] == call["tid"]]))
        counts.update(name for name, _ in spent)
        rest = (_REST_ON_A_GPU if on_gpu else _REST_ON_THE_CPU, max(0, call["dur"] - sum(us for _, us in spent)))
        for name, time_us in [*spent, rest]:
            times[name] += time_us
    return (
        {name: count / len(calls) for name, count in counts.items()},
        {name: round(time_us / len(calls), 3) for name, time_us in times.items()},
    )


def _self_times(events: Sequence[Event]) -> Iterator[tuple[str, float]]:
    """Returns each operator's time, without that of the operators which it calls."""
    self_us, callers = [event["dur"] for event in events], list[int]()
    for index, event in enumerate(events):
        while callers and events[callers[-1]]["ts"] + events[callers[-1]]["dur"] <= event["ts"]:
            callers.pop()
        if callers:
            self_us[callers[-1]] -= event["dur"]
        callers.append(index)
    return zip((event["name"] for event in events), self_us, strict=True)
