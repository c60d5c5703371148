"""Makes a reference: the weights, the probes, eager's answers and the truth."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator
from pathlib import Path

import torch

from vitbench.records.case import Range, Reference
from vitbench.records.finding import Finding
from vitbench.records.job import ReferenceAnswer, ReferenceJob
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, RAW_PIXELS, HazardInfo, Identity, ModelFacts
from vitbench.records.words import Precision, Weights
from vitbench.worker import flops, identity, models, probes, shapes, user_inputs
from vitbench.worker.dependencies import Dependencies, portable
from vitbench.worker.drawing import Drawer
from vitbench.worker.models.built import Built, first_line, seed_everything
from vitbench.worker.models.seeded import seed_weights
from vitbench.worker.probes import Caller, Probe
from vitbench.worker.refusals import blaming_the_promise, blaming_the_size, lacks_memory
from vitbench.worker.structure import as_tuples_expression, flatten, placed
from vitbench.worker.unusual_probes import UnusualProbes, without_nonfinite

LEAST_IMAGES = 16


def run(job: ReferenceJob) -> ReferenceAnswer:
    torch.set_num_threads(job.threads)
    dependencies = Dependencies(job.folder)
    maker = ReferenceMaker(job.reference, job.folder)
    found = None if job.reference.is_fixed_by_its_name else maker.identity()
    facts = maker.make()
    read_files = dependencies.files(job.reference.model.package)
    sources = (file for file in read_files if file.endswith(".py") and job.reference.model.package != "vitbench")
    facts = dataclasses.replace(facts, model_files=tuple(sorted({*facts.model_files, *sources})))
    return ReferenceAnswer(facts, read_files, dependencies.libraries(), found)


class ReferenceMaker:
    def __init__(self, reference: Reference, folder: str, built: Built | None = None) -> None:
        self.reference, self.folder = reference, folder
        self.dtype = models.dtype_of(reference.precision)
        self.tf32 = reference.precision is Precision.TF32
        self.built = built or models.construct(reference)
        self.drawer = Drawer(self.built)
        self.size = shapes.settle_size(reference, self.drawer)
        self.patch = shapes.patch_side(self.built.module, self.size)
        self.size_range: Range | None = shapes.size_range(reference, self.size, self.patch)
        self.timed = (reference.batch, self.size)
        self.given = user_inputs.read(reference.inputs, self.drawer, *self.timed)

    def identity(self) -> Identity:
        """Before any call, which may fill a cache."""
        inputs = [self.drawer.example(*self.timed), self.given.probes]
        return identity.of(self.built.module, inputs, self.reference.model.package)

    def make(self) -> ModelFacts:
        timed = self._timed_probes(self.reference.batch)
        with blaming_the_size(self.reference, self.size):
            eager = self.ready(self.built)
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
        hazards: list[Probe] = []
        unchecked: list[Finding] = []
        if not stateful:  # Its answers hold only for the calls that were made above, in their order.
            promised = checked[len(timed) :]
            timed, unchecked = without_nonfinite(timed)
            units = probes.scales(timed + promised)
            unusual = UnusualProbes(eager, truth, timed, units)
            plain, not_plain = unusual.plain(self.drawer.plain(*self.timed))
            checked, unchecked = timed + plain + promised, unchecked + not_plain
            hazards = list(self._hazards(unusual))
        probes.save(Path(self.folder, PROBES_FILE), names, units, checked)
        probes.save(Path(self.folder, HAZARDS_FILE), names, units, hazards)
        return ModelFacts(
            size=self.size,
            size_range=self.size_range,
            size_step=self.patch,
            weights=self.built.weights,
            images=timed[0].images,
            outputs=probes.describe_outputs(names, timed, units),
            as_tuples=as_tuples_expression(result),
            probes=probes.describe(checked),
            hazards=tuple(HazardInfo(probe.label, bool(probe.truth), probe.sensitivity) for probe in hazards),
            copy_error=copy_error,
            stateful=stateful,
            float64_problem=float64_problem,
            model_files=_model_files(self.built.module),
            model_class=(type(self.built.module).__module__, type(self.built.module).__name__),
            model_arguments=repr(self.built.class_arguments),
            arguments=len(timed[0].inputs),
            flops=counted,
            findings=(*self.built.findings, *self.given.findings, *unchecked),
            other_outputs=self.built.other_outputs,
        )

    def ready(self, built: Built) -> Caller:
        if built.weights is Weights.SEEDED:
            seed_weights(built.module, self.drawer.example(1, self.reference.built_at or self.size))
        return Caller(models.place(built.module, self.reference), self.reference.device, self.dtype, self.tf32)

    def _fresh_copy(self) -> Caller:
        copy = self.ready(models.construct(self.reference))
        seed_everything(2)  # A model that draws numbers as it runs must not draw the same ones by chance.
        return copy

    def _probe(self, shape: shapes.Shape, index: int) -> Probe:
        inputs = placed(self.drawer.probe(*shape, index), "cpu", self.dtype)
        return Probe(shapes.label(shape, self.timed), inputs, shape[0], shape, timed_shape=shape == self.timed)

    def _timed_probes(self, images: int) -> list[Probe]:
        own = [
            Probe(label, placed(inputs, "cpu", self.dtype), images, self.timed, timed_shape=True, user_images=names)
            for (label, inputs), names in zip(self.given.probes, self.given.names, strict=True)
        ]
        drawn = max(2, math.ceil(LEAST_IMAGES / images))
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

    def _hazards(self, unusual: UnusualProbes) -> Iterator[Probe]:
        """Inputs outside the promise."""
        for index, shape in enumerate(shapes.unpromised(self.reference, self.size, self.size_range, self.patch)):
            with contextlib.suppress(Exception):
                if self.drawer.differ(self.timed, shape):
                    yield from unusual.at_another_shape(self._probe(shape, 200 + index))
        yield from unusual.in_other_layouts()
        if (pixels := self.drawer.raw_pixels(*self.timed)) is not None:
            yield from unusual.if_sound(unusual.like_the_usual(RAW_PIXELS, pixels))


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
