"""Makes a reference: the weights, the probes, eager's answers and the truth."""

import contextlib
import dataclasses
import functools
import inspect
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from vitbench import models
from vitbench.core.reference import flops, identity
from vitbench.core.reference.answers import answering, label_sensitivity
from vitbench.core.reference.answers.answer_book import AnswerBook, Entry
from vitbench.core.reference.answers.answer_cache import AnswerCache
from vitbench.core.reference.answers.answering import Truth
from vitbench.core.reference.answers.recording import MeasuringRecorder, Recorder
from vitbench.core.reference.images import user_inputs
from vitbench.core.reference.probes import promise, shapes
from vitbench.core.reference.probes.choosing import Chosen, ProbeChooser
from vitbench.core.reference.probes.declared_shapes import DeclaredShapes
from vitbench.core.reference.probes.stateful_models import Rewound, accepted_in_order
from vitbench.core.reference.probes.users_images import with_users_images
from vitbench.core.reference.sketch import checksums
from vitbench.core.reference.sketch.sketcher import Sketcher
from vitbench.formats import pairing
from vitbench.models import parts
from vitbench.models.built import Built, seed_everything
from vitbench.models.seeded import seed_weights
from vitbench.records.answers import Varies
from vitbench.records.case import Range, Reference, digest
from vitbench.records.finding import Finding, Kind
from vitbench.records.job import ReferenceAnswer, ReferenceJob, StoredModel
from vitbench.records.limits import MIN_PROBE_IMAGES
from vitbench.records.manifest import WEIGHTS_FILE, Identity, ModelFacts
from vitbench.records.promise import Declared
from vitbench.records.user_file import FileFacts, Signature
from vitbench.records.words import Precision, Weights
from vitbench.worker import probes
from vitbench.worker.dependencies import Dependencies, portable
from vitbench.worker.drawing import Drawer
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.refusals import reporting_refused_size
from vitbench.worker.running import renew_deadline
from vitbench.worker.structure import Inputs, as_tuples_expression, flatten, placed

_MOST_DRAWN_VALUES, _LEAST_DENSE_PROBES = 1 << 25, 4
_TRUTH_ON_THE_CPU = Finding(
    Kind.TRUTH_ON_CPU,
    "The GPU had no room for the model in float64, so the truth was computed on the CPU. It is as exact, and slower.",
    "To make it faster, free the card, or give fewer --jobs or a smaller --batch.",
)


def run(job: ReferenceJob) -> ReferenceAnswer:
    torch.set_num_threads(job.threads)
    dependencies, package = Dependencies(job.folder), job.reference.model.package
    maker = ReferenceMaker(job.reference, job.folder, stored=job.stored, file=job.file, progress=renew_deadline)
    weight_files = tuple(filter(_is_binary_data_file, dependencies.files(package)))
    is_fixed = job.stored is not None or (job.reference.is_fixed_by_its_name and job.cache is None)
    made_from = None if is_fixed else maker.identity()

    def cache_entry() -> Path | None:
        if job.cache is None:
            return None
        contents = [(file, identity.of_file(file)) for file in dependencies.files(package)]
        return Path(
            job.cache[0], digest(job.cache[1], made_from, contents, sorted(dependencies.libraries().items()))[:24]
        )

    facts = maker.make(cache_entry)
    read_files = dependencies.files(package)
    sources = (file for file in read_files if file.endswith(".py") and package != "vitbench")
    facts = dataclasses.replace(facts, model_files=tuple(sorted({*facts.model_files, *sources})))
    return ReferenceAnswer(facts, read_files, dependencies.libraries(), made_from, weight_files)


def _is_binary_data_file(file: str) -> bool:
    with open(file, "rb") as stream:
        head = stream.read(4096)
    return b"\0" in head and not head.startswith(b"\x7fELF")


class ReferenceMaker:
    has_a_truth = True

    def __init__(
        self,
        reference: Reference,
        folder: str,
        built: Built | None = None,
        *,
        stored: StoredModel | None = None,
        file: FileFacts | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`ReferenceJob` describes `stored` and `file`. `progress` is called whenever some more work is done."""
        self.reference, self.folder, self.file, self.progress = reference, folder, file, progress
        self.stored = stored
        self.dtype = models.dtype_of(reference.precision)
        self.tf32 = reference.precision is Precision.TF32
        self.built = built or self._build()
        self.drawer = Drawer(self.built)
        self.size = stored.facts.size if stored else shapes.settle_size(reference, self.drawer)
        self.patch = shapes.patch_side(self.built.module, self.size)
        self.size_range: Range | None = shapes.size_range(reference, self.size, self.patch)
        self.timed = (reference.batch, self.size)
        self.truth = self.new_truth()

    @functools.cached_property
    def given(self) -> user_inputs.Given:
        if self.stored is None:
            paths, are_sampled = self.reference.inputs, self.reference.samples_inputs
            return user_inputs.read(
                paths, self.drawer, *self.timed, are_sampled=are_sampled, stated=self.reference.model.preprocessing
            )
        users = [probe for probe in probes.load(self.stored.folder) if probe.timed_shape and probe.user_images]
        about_the_sources = (Kind.WEIGHTS_CHOSEN, Kind.INPUTS_READ, Kind.INPUTS_LEFT_OUT)
        return user_inputs.Given(
            [(probe.label, probe.inputs) for probe in users],
            tuple(finding for finding in self.stored.facts.findings if finding.kind in about_the_sources),
            tuple(probe.user_images for probe in users),
        )

    def identity(self) -> Identity:
        """Hashes the model and its inputs. Use it before any forward pass, which may fill a cache inside the model."""
        inputs = [self.drawer.example(*self.timed), self.given.probes]
        return identity.of(self.built.module, inputs, self.reference.model.package)

    def make(self, cache_entry: Callable[[], Path | None] = lambda: None) -> ModelFacts:
        """Stores the weights, chooses the probes, records their expected outputs, and returns the model's facts.

        `cache_entry` is called after the first forward passes, so that it knows the files which those read.
        """
        timed = self._timed_probes(self.reference.batch)
        with reporting_refused_size(self.reference, self.size):
            eager = self.ready(self.built)
            self._store_weights()
            weights = checksums.sums_of(self.built.module.state_dict().values())
            result = eager.raw(timed[0].inputs)
        names, first = [name for name, _ in flatten(result)], probes.answer_of(result)
        if not names:
            raise TypeError(f"The model returns a {type(result).__name__}, in which there is no tensor")
        as_tuples, timed = as_tuples_expression(result), self._limit_probe_count(timed, first)
        del result
        copy_error, stateful, flop_count = self._try_a_copy(timed[:1], first)
        signature = promise.signature_of(self.built.module if self.has_a_truth else None, timed[0].inputs)

        book, values = AnswerBook(self.folder, names), sum(output.numel() for output in first)
        recorder = self.recorder(book, eager, timed, None if stateful else cache_entry())
        if not stateful:
            declared = self._declared_shapes(signature, timed, flop_count, values)
            chosen = ProbeChooser(self, recorder, eager).choose(timed, first, declared)
            # State that shows only after many calls has had them by now.
            if probes.difference(eager(timed[0].inputs), first) > self.reference.precision.floor:
                copy_error, stateful, _ = self._try_a_copy(timed, first)
        if stateful:
            chosen = self._choose_stateful(book, timed, self._declared_shapes(signature, timed, flop_count, values))
        sketch = Sketcher(self, weights).of_a_reference(recorder, eager, chosen, stateful) if self.has_a_truth else None
        answers = book.close(chosen.promised, chosen.hazards)
        if not stateful and any(not output.floating for output in answers.outputs):
            answers = label_sensitivity.added_to(answers, eager, [probe for probe in timed if probe.user_images])
        if self.reference.model.outputs and self.has_a_truth:
            all_names, kept = parts.places_of_outputs(self.fresh_copy(), self.reference.model.outputs, timed[0].inputs)
            answers = dataclasses.replace(answers, all_outputs=all_names, kept_outputs=kept)
        compared = promise.wholly_compared([entry.probe for entry in chosen.promised], answers.probes)
        covers = promise.covered(compared, self.tensor_names(timed[0].inputs), chosen.size_step)
        on_the_cpu = [_TRUTH_ON_THE_CPU] if self.truth.device != self.reference.device else []
        return ModelFacts(
            size=self.size,
            size_range=self.size_range,
            size_step=chosen.size_step,
            weights=self.stored.facts.weights if self.stored else self.built.weights,
            images=timed[0].images,
            as_tuples=as_tuples,
            copy_error=copy_error,
            stateful=stateful,
            float64_problem=self.truth.float64_problem,
            model_files=_model_files(self.built.module),
            model_class=(type(self.built.module).__module__, type(self.built.module).__name__),
            arguments=len(timed[0].inputs),
            flops=flop_count,
            findings=(*self.built.findings, *self.given.findings, *chosen.findings, *on_the_cpu),
            other_outputs=self.built.other_outputs,
            sketch=sketch,
            signature=signature,
            reused_probes=recorder.reused(chosen.promised),
            answers=dataclasses.replace(answers, covers=covers, not_applicable=tuple(chosen.not_applicable)),
        )

    def ready(self, built: Built) -> EagerCall:
        """Wraps a built model for eager calls. Unless it is stored, it is first seeded (if need be), cast and moved."""
        if self.stored is None:
            if built.weights is Weights.SEEDED:
                seed_weights(built.module, self.drawer.example(1, self.reference.built_at or self.size))
            models.place(built.module, self.reference)
        return EagerCall(built.module, self.reference.device, self.dtype, self.tf32)

    def _build(self) -> Built:
        return models.rebuild(self.reference, self.stored.folder) if self.stored else models.construct(self.reference)

    def _store_weights(self) -> None:
        if self.stored is None:
            models.store_weights(self.built, self.folder)
        else:
            Path(self.folder, WEIGHTS_FILE).unlink(missing_ok=True)
            Path(self.folder, WEIGHTS_FILE).symlink_to(Path(self.stored.folder, WEIGHTS_FILE))

    def fresh_copy(self) -> EagerCall:
        copy = self.ready(self._build())
        seed_everything(2)  # A model that draws numbers as it runs must not draw the same ones by chance.
        return copy

    def new_truth(self) -> Truth:
        return Truth(lambda: models.rebuild(self.reference, self.folder).module, self.reference.device)

    def _try_a_copy(self, timed: Sequence[Probe], first: Answer) -> tuple[float, bool, int | None]:
        """Returns how far a fresh copy's answer lies from `first`, whether the model has state, and its FLOPs."""
        copy, floor = self.fresh_copy(), self.reference.precision.floor
        copy_error, drift = _error_and_drift(copy, timed, first)
        flop_count = flops.count(copy, timed[0].inputs)
        if max(copy_error, drift) > floor and self.has_a_truth:
            # A kernel that sums in no fixed order can come that far by rounding alone. In float64 it cannot.
            wide = Truth(lambda: self.fresh_copy().module, self.reference.device)
            wide_error, drift = _error_and_drift(wide, timed, self.new_truth()(timed[0].inputs))
            copy_error = copy_error if wide_error > floor else 0.0
        return copy_error if copy_error > floor else 0.0, drift > floor, flop_count

    def recorder(self, book: AnswerBook, eager: EagerCall, timed: Sequence[Probe], cached: Path | None) -> Recorder:
        cache = AnswerCache(cached, draws_real_data=self.draws_real_data) if cached else None
        meter = answering.noise_meter(eager, self.truth, self.reference.precision)
        return MeasuringRecorder(book, meter, self.truth, cache, self.progress)

    @property
    def draws_real_data(self) -> bool:
        """Whether the inputs come from a factory's `inputs()`, which may return real images."""
        return self.reference.model.is_a_factory and self.built.inputs is not None

    def _declared(self, signature: Signature, arguments: int) -> list[Declared]:
        """Returns the shapes that the file declares, or nothing if its inputs cannot be paired with the model's."""
        if self.file is None:
            return []
        paired_by = pairing.signature_for(self.file, arguments, signature, has_a_model=self.has_a_truth)
        sources = None if paired_by is None else pairing.sources_of(self.file, paired_by)
        return [] if paired_by and sources is None else [Declared(self.file.shapes, sources, self.file.has_guards)]

    def _declared_shapes(
        self, signature: Signature, timed: Sequence[Probe], flop_count: int | None, output_values: int
    ) -> DeclaredShapes | None:
        if not (declared := self._declared(signature, len(timed[0].inputs))):
            return None
        flops_of_a_call = flop_count if self.has_a_truth else None
        names = self.tensor_names(timed[0].inputs)
        return DeclaredShapes(declared, timed, names, self.patch, flops_of_a_call, output_values)

    def _choose_stateful(self, book: AnswerBook, timed: Sequence[Probe], declared: DeclaredShapes | None) -> Chosen:
        """Chooses a stateful model's probes on a copy that forgets each call, then records their answers in order."""
        rewound = EagerCall(Rewound(self.fresh_copy().module), self.reference.device, self.dtype, self.tf32)
        with tempfile.TemporaryDirectory() as folder:
            estimate = answering.estimated(rewound, None, timed[:2], probes.rounding_of(self.reference.precision))
            trial = Recorder(AnswerBook(folder, book.names), estimate, self.progress)
            chosen = ProbeChooser(self, trial, rewound).choose(timed, rewound(timed[0].inputs), declared)

        def is_required(probe: Probe) -> bool:
            is_promised_by_a_flag = probe.varies is Varies.SHAPE and bool(self.reference.dynamic)
            return is_promised_by_a_flag or probe.varies in (Varies.DRAWN, Varies.USERS)

        in_order, refused = accepted_in_order(self.fresh_copy, [entry.probe for entry in chosen.promised], is_required)
        not_applicable = [*chosen.not_applicable, *refused]
        return Chosen(self._in_order(book, in_order), [], chosen.size_step, chosen.findings, not_applicable)

    def _in_order(self, book: AnswerBook, checked: Sequence[Probe]) -> list[Entry]:
        self.truth = self.new_truth()
        truth, rounding = self.truth if self.has_a_truth else None, probes.rounding_of(self.reference.precision)
        answered = answering.in_order(truth, self.fresh_copy(), checked, rounding)
        self.progress()
        return [book.add(probe, expected, eager) for probe, (eager, expected) in zip(checked, answered, strict=True)]

    @property
    def takes_other_integers(self) -> bool:
        """Whether it is safe to give eager integers, or lengths, that the model was not seen with."""
        return True

    @property
    def takes_other_shapes(self) -> bool:
        """Whether eager would notice a shape that it cannot take."""
        return True

    def tensor_names(self, inputs: Inputs) -> list[str]:
        return promise.tensor_names(self.built.module, inputs)

    def probe(self, shape: shapes.Shape, index: int, varies: Varies) -> Probe:
        inputs = placed(self.drawer.probe(*shape, index), "cpu", self.dtype)
        return Probe(shapes.label(shape, self.timed), inputs, shape[0], shape, shape == self.timed, varies)

    def _timed_probes(self, images: int) -> list[Probe]:
        users = [
            Probe(label, placed(inputs, "cpu", self.dtype), images, self.timed, True, Varies.USERS, names)
            for (label, inputs), names in zip(self.given.probes, self.given.names, strict=True)
        ]
        drawn = max(2, math.ceil(MIN_PROBE_IMAGES / images))
        return users + [self.probe(self.timed, index, Varies.DRAWN) for index in range(drawn)]

    def _limit_probe_count(self, timed: list[Probe], first: Answer) -> list[Probe]:
        """Keeps fewer drawn probes for a large output, or for inputs that ignore the batch (output rows are images)."""
        images = self.reference.batch
        if not self.drawer.differ(self.timed, (images + 1, self.size)):
            images = next((len(output) for output in first if output.dim() > 1 and len(output)), 1)
        dense = max(_LEAST_DENSE_PROBES, _MOST_DRAWN_VALUES // max(1, sum(output.numel() for output in first)))
        drawn = min(dense, max(2, math.ceil(MIN_PROBE_IMAGES / images)))
        return [dataclasses.replace(probe, images=images) for probe in timed[: len(self.given.probes) + drawn]]

    def promised_probes(self, timed: Sequence[Probe]) -> list[Probe]:
        """Returns probes at the shapes that `--dynamic` promises, with drawn images and with the user's."""
        promised = shapes.promised(self.reference, self.size, self.size_range, self.patch, self.built.own_size)
        drawn = [self.probe(shape, 100 + index, Varies.SHAPE) for index, shape in enumerate(promised)]
        users = [probe for probe in timed if probe.user_images]
        return [variant for probe in drawn for variant in (probe, *with_users_images(probe, users))]


def _error_and_drift(call: Callable[[Inputs], Answer], timed: Sequence[Probe], wanted: Answer) -> tuple[float, float]:
    """Returns how far a fresh model's first answer lies from `wanted`, and how far it drifts after more calls."""
    first = call(timed[0].inputs)
    for probe in timed[1:MIN_PROBE_IMAGES]:
        call(probe.inputs)
    again = (call(timed[0].inputs) for _ in range(min(2, len(timed))))
    return probes.difference(first, wanted), max(probes.difference(answer, first) for answer in again)


def _model_files(module: torch.nn.Module) -> tuple[str, ...]:
    """Returns the source files of the model's layers, except those of torch and einops."""
    files = set()
    for layer_type in {base for layer in module.modules() for base in type(layer).__mro__}:
        if layer_type.__module__.partition(".")[0] not in ("torch", "einops", "builtins") and "forward" in vars(
            layer_type
        ):
            with contextlib.suppress(TypeError, OSError):
                files.add(portable(inspect.getfile(layer_type)))
    return tuple(sorted(files))
