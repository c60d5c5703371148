"""One attempt at one route."""

import time
from pathlib import Path

import torch

from vitbench.records.job import ExportAnswer, ExportJob, GpuUse, StoredModel
from vitbench.worker import formats, models, tuning
from vitbench.worker.drawing import Drawer
from vitbench.worker.formats.exportable import Exportable
from vitbench.worker.structure import placed, shapes_of


def run(job: ExportJob) -> ExportAnswer:
    torch.set_num_threads(job.threads)
    model = exportable(job.model, job.compiler_cache)
    if job.gpu_use is GpuUse.COMPILING and job.runs_on != "cpu":
        tuning.ask_for_the_gpu_before_timing_kernels()
    start = time.perf_counter()
    # With gradients on, torchvision's attention takes another path than it does in a deployment.
    with torch.no_grad():
        formats.module_of(job.format).ROUTES[job.route](model, job.file)
    if not Path(job.file).is_file():
        raise FileNotFoundError("The exporter returned, and wrote no file")
    return ExportAnswer(time.perf_counter() - start, tuple(model.findings))


def exportable(stored: StoredModel, compiler_cache: str) -> Exportable:
    reference, survey = stored.reference, stored.survey
    built = models.rebuild(reference, stored.folder)
    drawer = Drawer(built)
    # torch.export takes a dimension of 1 for a constant.
    batch = reference.batch if reference.dynamic.batch is None else max(2, reference.batch)
    example = drawer.example(batch, survey.size)

    (height, width), step = survey.size, survey.size_step
    changes = {} if reference.dynamic.batch is None else {"batch": (batch + 1, survey.size)}
    if reference.dynamic.size:
        changes |= {"height": (batch, (height + step, width)), "width": (batch, (height, width + step))}
    dimensions: list[dict[int, str]] = [{} for _ in shapes_of(example)]
    for name, shape in changes.items():
        for free, before, after in zip(dimensions, shapes_of(example), shapes_of(drawer.example(*shape)), strict=True):
            free.update({index: name for index in range(len(before)) if before[index] != after[index]})

    return Exportable(
        module=built.module,
        example=placed(example, reference.device, models.dtype_of(reference.precision)),
        device=torch.device(reference.device),
        as_tuples=survey.as_tuples,
        returns_one_tensor=survey.as_tuples is None and [output.name for output in survey.outputs] == [""],
        dynamic_dimensions=dimensions,
        reset=lambda: models.restore_weights(built.module, stored.folder),
        compiler_cache=compiler_cache,
        taps=stored.taps,
    )
