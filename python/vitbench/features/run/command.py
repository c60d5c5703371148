"""`vitbench run`."""

from dataclasses import dataclass

from vitbench.core.artifacts import stored_cases
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.pipeline import BaselineStep, Pipeline
from vitbench.records.result import Command, Result
from vitbench.system.progress import Progress
from vitbench.system.toolchain import open_toolchain


@dataclass(frozen=True)
class RunRequest:
    store: ArtifactStore
    python: str
    timeout_seconds: float
    device: str = "auto"
    """`cuda` stands for every GPU."""
    text: str = ""
    baseline: BaselineStep | None = None


def run(request: RunRequest, options: MeasureOptions, progress: Progress) -> Result:
    """Checks and times the stored cases that the request selects."""
    store = request.store
    with (
        store.reading() as plan,
        open_toolchain(request.python, request.timeout_seconds, store.workdir(plan)) as toolchain,
    ):
        if request.device != "auto":
            toolchain.resolve(request.device.removesuffix(":0"))
        selected = stored_cases.select(store, plan, request.device, request.text)
        pipeline, partial = Pipeline(toolchain, options, progress), sum(map(len, selected)) < len(plan.cases)
        ready = pipeline.prepare_stored(store, selected)
        return pipeline.judge(ready, Command.RUN, request.baseline, partial=partial).result
