"""Makes a reference: the weights, the probes, eager's answers and the truth."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator
from pathlib import Path

import torch

from vitbench.records.case import Range, Reference, Source
from vitbench.records.job import ReferenceAnswer, ReferenceJob
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, HazardInfo, ProbeInfo, Survey
from vitbench.records.words import Precision, Weights
from vitbench.worker import flops, models, probes, shapes, user_inputs
from vitbench.worker.dependencies import Dependencies, portable
from vitbench.worker.drawing import Drawer
from vitbench.worker.models.built import Built, first_line, seed_everything
from vitbench.worker.models.seeded import seed_weights
from vitbench.worker.probes import Caller, Probe
from vitbench.worker.refusals import blaming_the_promise, blaming_the_size, lacks_memory
from vitbench.worker.structure import as_tuples_expression, flatten, map_tensors, placed, tensors_of

LEAST_IMAGES = 16


def run(job: ReferenceJob) -> ReferenceAnswer:
    torch.set_num_threads(job.threads)
    dependencies = Dependencies(job.folder)
    survey = _Maker(job.reference, job.folder).make()
    model = job.reference.model
    own_package = str(model.location).partition(".")[0] if model.source is Source.MODULE else None
    read_files = dependencies.files(own_package)
    sources = (file for file in read_files if file.endswith(".py") and own_package != "vitbench")
    model_files = tuple(sorted({*survey.model_files, *sources}))
    return ReferenceAnswer(dataclasses.replace(survey, model_files=model_files), read_files, dependencies.libraries())


class _Maker:
    def __init__(self, reference: Reference, folder: str) -> None:
        self.reference, self.folder = reference, folder
        self.dtype = models.dtype_of(reference.precision)
        self.tf32 = reference.precision is Precision.TF32
        self.built = models.construct(reference)
        self.drawer = Drawer(self.built)
        self.size = shapes.settle_size(reference, self.drawer)
        self.patch = shapes.patch_side(self.built.module, self.size)
        self.size_range: Range | None = shapes.size_range(reference, self.size, self.patch)
        self.timed = (reference.batch, self.size)
        self.given = user_inputs.read(reference.inputs, self.drawer, *self.timed)

    def make(self) -> Survey:
        timed = self._timed_probes(self.reference.batch)
        with blaming_the_size(self.reference, self.size):
            eager = self._ready(self.built)
            models.store_weights(self.built, self.folder)
            result = eager.raw(timed[0].inputs)
        names, first = [name for name, _ in flatten(result)], probes.answer_of(result)
        if not names:
            raise TypeError(f"The model returns a {type(result).__name__}, in which there is no tensor")
        timed = self._with_enough_images(timed, first)
        checked = timed + self._promised_probes()
        checked[0].eager = first
        for probe in checked[1:]:
            with blaming_the_promise(self.reference, probe):
                probe.eager = eager(probe.inputs)
        repeats = [eager(timed[0].inputs) for _ in range(2)]

        truth, float64_problem = self._answer_with_the_truth(checked)
        if any(len(answer) != len(names) for probe in checked for answer in (probe.eager, probe.truth)):
            raise TypeError("The number of the model's outputs changes from call to call")
        units = probes.scales(checked)
        copy = self._fresh_copy()
        copy_error = probes.difference(copy(timed[0].inputs), first, units)
        counted = flops.count(copy, timed[0].inputs)
        floor = self.reference.precision.floor
        stateful = any(probes.difference(repeat, first, units) > floor for repeat in repeats)
        hazards = [] if stateful else list(self._hazards(eager, truth, timed[0]))
        probes.save(Path(self.folder, PROBES_FILE), names, units, checked)
        probes.save(Path(self.folder, HAZARDS_FILE), names, units, hazards)
        return Survey(
            size=self.size,
            size_range=self.size_range,
            size_step=self.patch,
            weights=self.built.weights,
            images=timed[0].images,
            outputs=probes.describe_outputs(names, timed, units),
            as_tuples=as_tuples_expression(result),
            probes=tuple(ProbeInfo(probe.label, probe.timed_shape, probe.shape) for probe in checked),
            hazards=tuple(HazardInfo(probe.label, bool(probe.truth)) for probe in hazards),
            copy_error=copy_error,
            stateful=stateful,
            float64_problem=float64_problem,
            model_files=_model_files(self.built.module),
            model_class=(type(self.built.module).__module__, type(self.built.module).__name__),
            model_arguments=repr(self.built.class_arguments),
            arguments=len(timed[0].inputs),
            flops=counted,
            findings=(*self.built.findings, *self.given.findings),
            other_outputs=self.built.other_outputs,
        )

    def _ready(self, built: Built) -> Caller:
        if built.weights is Weights.SEEDED:
            seed_weights(built.module, self.drawer.example(1, self.size))
        return Caller(models.place(built.module, self.reference), self.reference.device, self.dtype, self.tf32)

    def _fresh_copy(self) -> Caller:
        copy = self._ready(models.construct(self.reference))
        seed_everything(2)  # A model that draws numbers as it runs must not draw the same ones by chance.
        return copy

    def _probe(self, shape: shapes.Shape, index: int) -> Probe:
        inputs = placed(self.drawer.probe(*shape, index), "cpu", self.dtype)
        return Probe(shapes.label(shape, self.timed), inputs, shape[0], shape, timed_shape=shape == self.timed)

    def _timed_probes(self, images: int) -> list[Probe]:
        own = [
            Probe(label, placed(inputs, "cpu", self.dtype), images, self.timed, timed_shape=True)
            for label, inputs in self.given.probes
        ]
        drawn = max(2, math.ceil(LEAST_IMAGES / images) - len(own))
        return own + [self._probe(self.timed, index) for index in range(drawn)]

    def _with_enough_images(self, timed: list[Probe], first: probes.Answer) -> list[Probe]:
        """Where the inputs ignore the batch, an image is a row of the output, and fewer probes may do."""
        if self.drawer.differ(self.timed, (self.reference.batch + 1, self.size)):
            return timed
        rows = next((len(output) for output in first if output.dim() > 1 and len(output)), 1)
        kept = len(timed) if self.reference.inputs else max(2, math.ceil(LEAST_IMAGES / rows))
        return [dataclasses.replace(probe, images=rows) for probe in timed[:kept]]

    def _promised_probes(self) -> list[Probe]:
        promised = shapes.promised(self.reference, self.size, self.size_range, self.patch, self.built.own_size)
        return [self._probe(shape, 100 + index) for index, shape in enumerate(promised)]

    def _answer_with_the_truth(self, checked: list[Probe]) -> tuple[Caller, str | None]:
        def answer_in(dtype: torch.dtype) -> Caller:
            module = models.widened(models.rebuild(self.reference, self.folder).module, dtype)
            truth = Caller(module, self.reference.device, dtype)
            for probe in checked:
                probe.truth = truth(probe.inputs)
            return truth

        try:
            return answer_in(torch.float64), None
        except Exception as error:
            if lacks_memory(error):
                raise
            problem = first_line(error)
        return answer_in(torch.float32), problem

    def _hazards(self, eager: Caller, truth: Caller, first: Probe) -> Iterator[Probe]:
        """Inputs outside the promise. Those that eager refuses have no answers."""
        for index, shape in enumerate(shapes.unpromised(self.reference, self.size, self.size_range, self.patch)):
            with contextlib.suppress(Exception):
                if not self.drawer.differ(self.timed, shape):
                    continue
                probe = self._probe(shape, 200 + index)
                try:
                    probe.eager = eager(probe.inputs)
                except Exception as error:
                    if lacks_memory(error) or "CUDA error" in str(error):
                        continue
                else:
                    probe.truth = truth(probe.inputs)
                if len(probe.eager) == len(probe.truth) and len(probe.truth) in (0, len(first.truth)):
                    yield probe
        if any(tensor.dim() == 4 for tensor in tensors_of(first.inputs)):
            inputs = map_tensors(lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t, first.inputs)
            yield dataclasses.replace(first, label="channels_last", inputs=inputs)
        wider = torch.float64 if self.dtype == torch.float32 else torch.float32
        label = f"{str(wider).removeprefix('torch.')} input"
        yield dataclasses.replace(first, label=label, inputs=placed(first.inputs, "cpu", wider))


def _model_files(module: torch.nn.Module) -> tuple[str, ...]:
    """Where its layers are written, torch's and einops's aside."""
    files = set()
    for layer_type in {base for layer in module.modules() for base in type(layer).__mro__}:
        if layer_type.__module__.partition(".")[0] not in ("torch", "einops", "builtins") and "forward" in vars(
            layer_type
        ):
            with contextlib.suppress(TypeError, OSError):
                files.add(portable(inspect.getfile(layer_type)))
    return tuple(sorted(files))
