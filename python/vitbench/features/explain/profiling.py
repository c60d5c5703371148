"""Profiles a file's calls beside eager's."""

import json
from dataclasses import replace
from pathlib import Path

from vitbench.core.launching.launcher import Launcher
from vitbench.features.explain import operator_times
from vitbench.features.explain.jobs import ProfileJob
from vitbench.features.explain.records import Explanation
from vitbench.formats import FORMATS
from vitbench.records.errors import Failure
from vitbench.records.job import Done, Loadable
from vitbench.records.words import Verdict
from vitbench.system import files
from vitbench.system.progress import Progress


def profiled(
    launcher: Launcher, explanation: Explanation, loadable: Loadable, trace: Path | None, progress: Progress
) -> Explanation:
    """Adds operator times from torch's profiler to the explanation, and writes the trace to `trace` if given."""
    if FORMATS[loadable.format].has_own_runtime:
        note = "torch's profiler cannot see its operators, for another runtime runs them."
        return replace(explanation, summary=f"{explanation.summary} {note}")
    scratch_trace = launcher.scratch() / "trace.json"
    progress.phase("Profiling its calls", 1)
    with progress.step(explanation.id):
        answer = launcher.ask(loadable, ProfileJob(loadable, str(scratch_trace), launcher.threads), Done)
    if isinstance(answer, Failure):
        return replace(explanation, summary=f"{explanation.summary} It cannot be profiled: {answer}")
    content = scratch_trace.read_bytes()
    if trace is not None:
        files.write_whole(trace, content)
    operators = operator_times.operators(json.loads(content)["traceEvents"], loadable.format)
    latency, summary = explanation.case.latency, explanation.summary
    if explanation.case.verdict is Verdict.SLOW or (latency and latency.speedup and latency.speedup < 1):
        summary += f" {operator_times.summary(operators)}"
    return replace(explanation, summary=summary, operators=operators, trace=None if trace is None else str(trace))
