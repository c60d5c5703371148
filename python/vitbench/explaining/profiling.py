"""Where the time of a call goes, beside eager's."""

import json
from dataclasses import replace
from pathlib import Path

from vitbench.formats import FORMATS
from vitbench.judging import profile
from vitbench.measuring.launcher import Launcher
from vitbench.records.errors import Failure
from vitbench.records.explanation import Explanation
from vitbench.records.job import Done, Loadable, ProfileJob
from vitbench.records.words import Verdict
from vitbench.system import files
from vitbench.system.progress import Progress


def profiled(
    launcher: Launcher, explanation: Explanation, loadable: Loadable, trace: Path | None, progress: Progress
) -> Explanation:
    if FORMATS[loadable.format].has_own_runtime:
        unseen = "torch's profiler cannot see its operators, for another runtime runs them."
        return replace(explanation, summary=f"{explanation.summary} {unseen}")
    made = launcher.scratch() / "trace.json"
    progress.phase("Profiling its calls", 1)
    with progress.step(explanation.id):
        answer = launcher.ask(loadable, ProfileJob(loadable, str(made), launcher.threads), Done)
    if isinstance(answer, Failure):
        return replace(explanation, summary=f"{explanation.summary} It cannot be profiled: {answer}")
    content = made.read_bytes()
    if trace is not None:
        files.write_whole(trace, content)
    operators = profile.operators(json.loads(content)["traceEvents"], loadable.format)
    latency, summary = explanation.case.latency, explanation.summary
    if explanation.case.verdict is Verdict.SLOW or (latency and latency.speedup and latency.speedup < 1):
        summary += f" {profile.summary(operators)}"
    return replace(explanation, summary=summary, operators=operators, trace=None if trace is None else str(trace))
