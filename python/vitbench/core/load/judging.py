"""Judges a case's launches under load: finds races, deadlocks and leaks, and computes the figures."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

from vitbench.core.findings import failures
from vitbench.core.findings.decision import Decision
from vitbench.core.load import leaks
from vitbench.core.load.leaks import Growth
from vitbench.formats import FORMATS
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.result import Serving
from vitbench.records.serving import Served, UnderLoad
from vitbench.records.words import Verdict

Fault = Callable[[Check], str | None]

_ONE_AT_A_TIME = "give each thread a copy of its own, or call it under a lock."
_RACE = f"Look for a buffer, attribute or global that forward writes to. Until that is mended, {_ONE_AT_A_TIME}"
_LEAK = "Look for a list, dict or cache that forward adds to. If that has a limit, raise --soak until it fills."


def decision(load: UnderLoad, evidence: Evidence, eager: Evidence | None, fault: Fault) -> Decision:
    """Decides the check under load. Eager's faults are only notes, as nobody ships it, and do not excuse a file's."""
    is_eager = evidence.case.is_eager
    eager_load = eager.under_load if eager is not None and not is_eager else None
    faults, notes = list(_faults(load, fault)), list(_coverage_notes(load, evidence))
    if eager_load is not None and _races(eager_load):
        faults = [_blame_model(item) if item.kind in (Kind.RACE, Kind.TIMED_OUT) else item for item in faults]
    if (leak := _leak(load.together) if load.soaked or load.together.filled_memory else None) is not None:
        grows = Finding(Kind.LEAK, f"{_describe_leak(leak)}.", _LEAK)
        if eager_load is not None and _is_also_in(eager_load, leak):
            faults.append(_blame_model(grows))
        elif is_eager:
            faults.append(grows)
        else:
            message = f"{grows.message}{' That was not seen in eager.' if eager_load else ''}"
            remedy = f"{_LEAK} If the model has none, try another format or torch release."
            faults.append(Finding(Kind.LEAK, message, remedy))
    excuse = _blameless_failure(load) or (None if is_eager else _uncheckable(load, evidence))
    excuses = [failures.not_judged(excuse)] if leak is None and excuse else []
    if is_eager:
        notes += [
            Finding(Kind.EAGER_UNDER_LOAD, f"Eager itself: {finding.message}", finding.remedy) for finding in faults
        ]
        notes += [replace(finding, kind=Kind.EAGER_UNDER_LOAD) for finding in excuses]
    elif faults:
        return Decision(Verdict.BROKEN, [*faults, *notes])
    elif excuses:
        return Decision(None, [*excuses, *notes])
    return Decision(Verdict.OK, notes)


def figures(evidence: Evidence) -> Serving | None:
    load, facts = evidence.under_load, evidence.facts
    if load is None or facts is None or evidence.loadable is None:
        return None
    together = load.together
    bytes_per_call = leaks.bytes_per_call(together.stretches)
    return Serving(
        callers=together.callers,
        calls=together.calls,
        wrong_calls=None if facts.stateful else together.wrong_calls + together.overwritten_calls,
        images_per_second=_images_per_second(together, facts.images),
        p99_us=_p99_us(together),
        growth_bytes_per_call=None if bytes_per_call is None else round(bytes_per_call, 1),
        single_images_per_second=_images_per_second(load.alone, facts.images),
        single_p99_us=_p99_us(load.alone),
        seconds=round(_seconds(together), 2),
        soaked=load.soaked,
        cores=load.cores,
        shares_the_gil=not FORMATS[evidence.loadable.format].runs_in_cpp,
    )


def _faults(load: UnderLoad, fault: Fault) -> Iterator[Finding]:
    """Yields findings for failures and wrong answers under load. What also goes wrong with one caller is no race."""
    together, alone = load.together, load.alone
    if alone.failure is not None and not alone.failure.cause.blameless:
        yield failures.launch_finding(Observation(Stage.UNDER_LOAD), alone.failure, is_eager=False)
    elif (failure := together.failure) is not None and not failure.cause.blameless:
        yield _fails_together(together, failure)
    if wrong := _describe_wrong_answers(alone, fault):
        remedy = "Do not ship this file. Look for state that it keeps, or memory that is never set."
        yield Finding(Kind.WRONG_OUTPUT, f"Right at first, and wrong when one caller keeps calling it. {wrong}", remedy)
    elif wrong := _describe_wrong_answers(together, fault):
        yield Finding(Kind.RACE, f"Right with one caller, and wrong with {together.callers} at once. {wrong}", _RACE)


def _fails_together(served: Served, failure: Failure) -> Finding:
    start = f"It runs with one caller, and with {served.callers} at once"
    if failure.cause is Cause.TIMED_OUT:
        remedy = f"If it is only slow, raise --timeout. Otherwise look for a deadlock, and meanwhile {_ONE_AT_A_TIME}"
        return Finding(Kind.TIMED_OUT, f"{start} it hangs, as in a deadlock. {failure}", remedy)
    return Finding(Kind.RACE, f"{start} it fails: {failure}", _RACE)


def _describe_wrong_answers(served: Served, fault: Fault) -> str:
    sentences = []
    if served.first_wrong is not None:
        why = fault(served.first_wrong) or "more images got another class than the budget allows"
        sentences.append(f"{served.wrong_calls:,} of {served.calls:,} answers were wrong: {why}.")
    if served.overwritten_calls:
        sentences.append(f"{served.overwritten_calls:,} of {served.calls:,} answers changed after they were returned.")
    return " ".join(sentences)


def _leak(served: Served) -> Growth | None:
    return next(iter(leaks.leaks(served.stretches)), None)


def _blame_model(fault: Finding) -> Finding:
    return replace(
        fault, message=f"{fault.message} Eager does the same: the cause is in the model, and not in the export."
    )


def _races(load: UnderLoad) -> bool:
    def goes_wrong(served: Served) -> bool:
        fails = served.failure is not None and not served.failure.cause.blameless
        return fails or served.first_wrong is not None or served.overwritten_calls > 0

    return goes_wrong(load.together) and not goes_wrong(load.alone)


def _is_also_in(eager: UnderLoad, leak: Growth) -> bool:
    """Whether eager leaks too, at half this rate or more. A small leak in eager does not explain a large one."""
    eager_leaks = (growth for served in (eager.together, eager.alone) for growth in leaks.leaks(served.stretches))
    return any(other.place == leak.place and 2 * other.bytes_per_call >= leak.bytes_per_call for other in eager_leaks)


def _describe_leak(leak: Growth) -> str:
    return (
        f"Its {leak.place} memory grows by {leak.bytes_per_call:,.0f} bytes a call, "
        f"and was still growing after some {2 * leak.calls:,} calls"
    )


def _blameless_failure(load: UnderLoad) -> Failure | None:
    """Returns why the load could not be completed, if that was not the file's fault."""
    for served in (load.together, load.alone):
        if served.failure is not None and served.failure.cause.blameless:
            return replace(served.failure, reason=f"Under load: {served.failure.reason}")
        if served.filled_memory:
            reason = f"Under load, it took a quarter of the free memory in {served.calls:,} calls, and was stopped."
            return Failure(Cause.MEMORY, reason, remedy="Give fewer --callers, or use a machine with more memory.")
    return None


def _uncheckable(load: UnderLoad, evidence: Evidence) -> Failure | None:
    facts = evidence.facts
    if facts is None or not facts.stateful or load.together.callers == 1:
        return None
    reason = "The model has state, so its answers to several callers cannot be checked, and a race would not show."
    return Failure(Cause.USAGE, reason, remedy=f"Leave out --callers. In a server, {_ONE_AT_A_TIME}")


def _coverage_notes(load: UnderLoad, evidence: Evidence) -> Iterator[Finding]:
    """Yields findings on what the load test could not have detected."""
    together, facts = load.together, evidence.facts
    if facts is None or evidence.case.is_eager:
        return
    inputs = sum(probe.timed_shape for probe in facts.answers.probes)
    if facts.stateful:
        message = "The model has state, so its answers under load are not checked."
        yield Finding(Kind.STATEFUL, message, f"In a server, {_ONE_AT_A_TIME}")
    elif together.callers > inputs:
        message = f"{together.callers} callers share {inputs} inputs, so a mix-up shows only between those that differ."
        yield Finding(
            Kind.SHARED_INPUTS,
            message,
            "Give fewer --callers, or more images (--inputs of `export` or `check`, or more pairs).",
        )
    loadable = evidence.loadable
    if load.soaked and loadable and loadable.reference.device != "cpu" and FORMATS[loadable.format].has_own_runtime:
        message = "Its runtime has an allocator of its own, so a leak of GPU memory would not show."
        yield not_checked(Kind.UNCHECKED, "gpu_memory", message, "Watch nvidia-smi during a long --soak.")
    is_whole = together.failure is None and not together.filled_memory
    if load.soaked and is_whole and not leaks.would_show_a_leak(together.stretches) and _leak(together) is None:
        message = f"The soak made only {together.calls:,} calls, which is too few to show a leak."
        yield Finding(Kind.SHORT_SOAK, message, "Raise --soak.")


def _seconds(served: Served) -> float:
    return sum(stretch.wall_us for stretch in served.stretches) / 1e6


def _images_per_second(served: Served, images: int) -> float | None:
    calls = sum(stretch.calls for stretch in served.stretches)
    return round(images * calls / _seconds(served), 2) if calls else None


def _p99_us(served: Served) -> float | None:
    """Returns the 99th percentile of the latencies. With fewer than a hundred calls, this is the slowest."""
    times = sorted(served.latencies)
    so_far = list(accumulate(served.latencies[time] for time in times))
    return next((round(time, 1) for time, calls in zip(times, so_far, strict=True) if calls >= 0.99 * so_far[-1]), None)
