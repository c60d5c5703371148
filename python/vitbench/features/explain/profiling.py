"""Says where a timed case's time goes, what causes any loss, and what the remedies gain."""

from dataclasses import replace
from pathlib import Path

from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.profile.measuring import profile_case
from vitbench.core.profile.times import Times, costliest_operator
from vitbench.features.explain import remedies
from vitbench.features.explain.causes import causes_in
from vitbench.features.explain.records import Explanation
from vitbench.formats import FORMATS
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.finding import Kind
from vitbench.records.result import CaseResult, Latency

_LEAST_LOSS = 0.02


def profiled(pipeline: Pipeline, explanation: Explanation, evidence: Evidence, trace: Path | None) -> Explanation:
    """Adds the profile and its causes to the explanation, and writes torch's trace to `trace` if that is given."""
    case, latency, format = explanation.case, explanation.case.latency, FORMATS[evidence.file_format]
    if latency is None or latency.speedup is None:
        return explanation
    largest = _worse_shape(case, latency)
    trace = None if format.has_own_runtime else trace
    pipeline.progress.phase("Profiling its calls", 1)
    with pipeline.progress.step(explanation.id):
        times = profile_case(pipeline.observer.launcher, evidence, latency, shape=largest, trace=trace)
    if isinstance(times, Failure):
        return replace(explanation, summary=f"{explanation.summary} It cannot be profiled: {times}")
    shape = evidence.answers.probes[evidence.largest_shapes[largest] if largest else 0].shape
    causes = [
        remedies.tried(pipeline, cause, evidence, shape, times.eager_call_us / times.call_us)
        for cause in causes_in(times, case, is_compiled=format.compiles)
    ]
    return replace(
        explanation,
        summary=" ".join([explanation.summary, *_where_time_is_lost(times)]),
        operators=times.operators,
        modules=times.modules,
        unplaced_share=round(times.share(step for step in times.steps if step.module is None), 3),
        inferred_share=round(times.share(step for step in times.steps if step.is_inferred), 3),
        profiled_shape=largest,
        causes=tuple(causes),
        trace=None if trace is None else str(trace),
    )


def _worse_shape(case: CaseResult, latency: Latency) -> str | None:
    """Returns a large shape at which the file loses more than at the timed one, or takes too much memory."""
    speedups = {large.shape: large.speedup for large in latency.largest if large.speedup}
    if (slowest := min(speedups, key=speedups.__getitem__, default=None)) is None:
        return None
    takes_memory = any(finding.kind == Kind.CALL_MEMORY for finding in case.findings)
    return (
        slowest if takes_memory or speedups[slowest] < min(latency.least_speedup or 1, latency.speedup or 1) else None
    )


def _where_time_is_lost(times: Times) -> list[str]:
    """Names the module that loses the most time against eager, unless that loss is too small to measure."""
    worst = next(iter(times.modules), None)
    if worst is None or (share := (worst.time_us - worst.eager_time_us) / times.eager_call_us) < _LEAST_LOSS:
        return []
    name = worst.module or "the model's own forward"
    steps = (step for step in times.steps if step.module == worst.module)
    return [
        f"The most time is lost in {name}, which adds {share:.0%} to a call of eager. "
        f"Its costliest operator is {costliest_operator(steps)}."
    ]
