"""Makes one attempt to export a model by one route."""

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from vitbench import models
from vitbench.core.artifacts.worker.calibration import set_aside
from vitbench.core.reference.probes import promise
from vitbench.formats import FORMATS, worker_of
from vitbench.records.case import Reference
from vitbench.records.finding import Finding, Kind
from vitbench.records.job import ExportAnswer, ExportJob, StoredModel
from vitbench.worker import probes, taps
from vitbench.worker.drawing import Drawer
from vitbench.worker.exportable import Exportable, Made
from vitbench.worker.structure import placed, shapes_of


def run(job: ExportJob) -> ExportAnswer:
    torch.set_num_threads(job.threads)
    model, start = exportable(job.model, job.example_from), time.perf_counter()
    model, made_with = dataclasses.replace(model, cpu_features=job.cpu_features), tuple[str, ...]()
    if FORMATS[job.format].routes_for(job.route)[0].chooses_on_images:
        calibration, made_with = set_aside(probes.load(job.model.folder), job.budget)
        model = dataclasses.replace(model, calibration=calibration)
    if job.compiles:
        worker_of(job.format).prepare(job.compiler_cache, job.runs_on)
    # With gradients on, torchvision's attention takes another path than it does in a deployment.
    with torch.no_grad():
        made = _take_route(job, model) or Made()
    if not Path(job.file).is_file():
        raise FileNotFoundError("The exporter returned, and wrote no file")
    return ExportAnswer(
        time.perf_counter() - start, _draft_findings(model.assumptions), made_with, made.mix, made.instruction_sets
    )


def _take_route(job: ExportJob, model: Exportable) -> Made | None:
    """Calls the route's export function. A route that does not run the model's Python has a variant for taps."""
    worker, tapped = worker_of(job.format), job.model.taps
    if tapped and (twin := getattr(worker, f"by_{job.route}_with_taps", None)):
        twin(model, job.file, tapped)
        return None
    if tapped:
        model = dataclasses.replace(model, module=taps.Exposed(model.module, tapped), returns_one_tensor=False)
    made: Made | None = getattr(worker, f"by_{job.route}")(model, job.file)
    return made


def _draft_findings(assumptions: Sequence[str]) -> tuple[Finding, ...]:
    counts = ", ".join(f"{count} × {assumption}" for assumption, count in Counter(assumptions).items())
    message = f"draft_export's report calls the graph unsound ({counts}): it took values of the example for granted."
    remedy = "Parity holds for inputs shaped like the probes. Check your real inputs with --inputs."
    return (Finding(Kind.UNSOUND_DRAFT, message, remedy),) if assumptions else ()


def exportable(stored: StoredModel, example_from: Reference | None = None) -> Exportable:
    """Builds the stored model with its example inputs, and finds which input dimensions are dynamic."""
    reference, facts = stored.reference, stored.facts
    built = models.rebuild_stored(stored)
    drawer = Drawer(built)
    batch, size = (example_from or reference).example_batch, (example_from and example_from.size) or facts.size
    example = drawer.example(batch, size)

    (height, width), step = size, facts.size_step
    changes = {} if reference.dynamic.batch is None else {"batch": (batch + 1, size)}
    if reference.dynamic.size:
        changes |= {"height": (batch, (height + step, width)), "width": (batch, (height, width + step))}
    dimensions: list[dict[int, str]] = [{} for _ in shapes_of(example)]
    for name, shape in changes.items():
        for free, before, after in zip(dimensions, shapes_of(example), shapes_of(drawer.example(*shape)), strict=True):
            free.update({index: name for index in range(len(before)) if before[index] != after[index]})

    return Exportable(
        module=built.module,
        example=placed(example, reference.device, models.dtype_of(stored.precision)),
        as_tuples=facts.as_tuples,
        returns_one_tensor=facts.as_tuples is None
        and [output.name for output in facts.answers.outputs[: -len(stored.taps) or None]] == [""],
        dynamic_dimensions=dimensions,
        reset=lambda: models.restore_weights(built.module, stored.folder),
        input_names=tuple(promise.tensor_names(built.module, example)),
        output_names=tuple(output.name for output in facts.answers.outputs),
    )
