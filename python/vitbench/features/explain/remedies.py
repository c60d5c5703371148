"""Tries the remedy for a cause: it exports the model in another way, checks that file, and times it."""

import shlex
from dataclasses import replace
from typing import Any

from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.pipeline.export import export
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.core.presenting import severity, wording
from vitbench.features.explain.records import FoundCause
from vitbench.formats import FORMATS
from vitbench.records import secrets
from vitbench.records.case import Preprocessing, Size, size_text
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.limits import DEFAULT_MARGIN_PERCENT
from vitbench.records.profile import SlowCause
from vitbench.records.result import Command
from vitbench.records.words import RIGHT_VERDICTS
from vitbench.system import machine


def tried(
    pipeline: Pipeline, cause: FoundCause, evidence: Evidence, shape: tuple[int, Size], speedup: float
) -> FoundCause:
    """Returns the cause with what its remedy gave. `speedup` is the slow file's over eager, at that batch and size."""
    if (flags := _flags(cause.cause, evidence, shape)) is None:
        return cause
    model = evidence.case.reference.model
    shown = {**flags, "model_kwargs": [secrets.shown(key, value) for key, value in model.kwargs]}
    words = [
        f"--{key.replace('_', '-')}" + ("" if item is True else f"={item}")
        for key, value in shown.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    gain, outcome = _measured(pipeline, model.spec, flags, speedup)
    command = shlex.join(["vitbench", "export", model.spec, *words])
    return replace(cause, speedup=gain, command=command, outcome=secrets.concealed(outcome, model.kwargs))


def _measured(pipeline: Pipeline, spec: str, flags: dict[str, Any], speedup: float) -> tuple[float | None, str]:
    """Exports with these flags. Returns the gain over the slow file if the new one is right, and what happened."""
    toolchain = pipeline.toolchain
    store = ArtifactStore(toolchain.workers.scratch() / "artifacts")
    try:
        planned = plan_cases(Request((parse_model(spec),), None, parse_selection(flags)), toolchain.resolve)
        exported = export(ExportContext(toolchain, store, pipeline.progress, machine.default_jobs()), planned)
        ready = pipeline.prepare_exported(store, [outcome.case for outcome in exported])
        row = pipeline.judge(ready, Command.RUN).result.cases[-1]
    except UsageError as error:
        return None, f"It could not be tried: {error}"
    if row.verdict not in RIGHT_VERDICTS or row.latency is None or row.latency.speedup is None:
        why = next((finding.message.partition("\n")[0] for finding in severity.worst_first(row.findings)), "")
        return None, f"It was tried, and its file is {wording.verdict(row)}. {why}".strip()
    gain = row.latency.speedup / speedup
    outcome = (
        f"It was tried{'' if gain > 1 + DEFAULT_MARGIN_PERCENT / 100 else ', and does not help'}: its answers are "
        f"{'within the budget' if row.parity and row.parity.loss else 'right'}, and it runs at {gain:.2f}× this "
        f"file's speed and {row.latency.speedup:.2f}× eager's."
    )
    memory = f" A call adds {wording.megabytes(row.call_bytes)}." if row.call_bytes is not None else ""
    return round(gain, 3), outcome + memory


def _flags(cause: SlowCause, evidence: Evidence, shape: tuple[int, Size]) -> dict[str, Any] | None:
    """Returns the flags of `export` that apply the remedy, or None where no flags can."""
    case, format = evidence.case, FORMATS[evidence.file_format]
    reference, route = case.reference, format.remedies.get(cause)
    model, dynamic, fixes_the_shape = reference.model, reference.dynamic, cause is SlowCause.SHAPE_ARITHMETIC
    # vitbench's own export of a model keeps its attention fused, which another script's may not have done.
    is_worth_exporting = fixes_the_shape or (cause is SlowCause.UNFUSED_ATTENTION and evidence.file_facts is not None)
    if not format.routes or model.arguments or not (route or is_worth_exporting):
        return None
    route = route or (case.target.route if case.target.exporter is None else None)
    ranges = ["batch={}:{}".format(*dynamic.batch)] if dynamic.batch else []
    ranges += ["size={}:{}".format(*dynamic.size_range) if dynamic.size_range else "size"] if dynamic.size else []
    steps = vars(model.preprocessing or Preprocessing())
    flags = {
        "format": f"{format.name}:{route}" if route else format.name,
        "device": reference.device,
        "precision": str(reference.precision),
        "batch": shape[0],
        "size": size_text(shape[1]),
        "dynamic": None if fixes_the_shape else ranges,
        "pretrained": model.pretrained,
        "weights": model.weights,
        "weights_key": model.weights_key,
        "submodule": model.submodule,
        "output": list(model.outputs),
        "model_kwargs": [f"{key}={value}" for key, value in model.kwargs],
        "inputs": None if reference.samples_inputs else list(reference.inputs),
        **{
            key: ",".join(map(str, value)) if isinstance(value, tuple) else value
            for key, value in steps.items()
            if key != "library"
        },
        "preprocessing": "library" if steps["library"] else None,
        **(vars(case.budget) if case.budget else {}),
        "validation": case.validation and case.validation.path,
        "metric": case.validation and case.validation.metric and str(case.validation.metric),
    }
    return {key: value for key, value in flags.items() if value}
