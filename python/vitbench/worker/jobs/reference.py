"""Makes a reference: the weights, the probes, eager's answers and the truth."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from vitbench.records.answers import Varies
from vitbench.records.case import Range, Reference
from vitbench.records.finding import Finding
from vitbench.records.job import ReferenceAnswer, ReferenceJob, StoredModel
from vitbench.records.manifest import HAZARDS_FILE, PROBES_FILE, Identity, ModelFacts
from vitbench.records.promise import Declared
from vitbench.records.sketch import Sketch, Sums
from vitbench.records.words import Precision, Weights
from vitbench.worker import answering, flops, identity, models, probes, promise, shapes, sketching, user_inputs
from vitbench.worker.anonymous import anonymous
from vitbench.worker.answer_book import AnswerBook, Entry, described
from vitbench.worker.answering import Answerer, Truth
from vitbench.worker.declared_shapes import DeclaredShapes
from vitbench.worker.dependencies import Dependencies, portable
from vitbench.worker.drawing import Drawer
from vitbench.worker.expected import Expected
from vitbench.worker.jobs import renew_deadline
from vitbench.worker.models.built import Built, seed_everything
from vitbench.worker.models.seeded import seed_weights
from vitbench.worker.own_images import with_users_images
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.refusals import blaming_the_promise, blaming_the_size
from vitbench.worker.structure import Inputs, as_tuples_expression, flatten, placed, shapes_of, tensors_of
from vitbench.worker.unusual_probes import UnusualProbes, in_other_layouts, without_nonfinite

LEAST_IMAGES = 16
_SKETCHED_PROBES, _MOST_DRAWS = 2, 5
_MOST_DRAWN_VALUES, _LEAST_DENSE_PROBES = 1 << 25, 4


def run(job: ReferenceJob) -> ReferenceAnswer:
    torch.set_num_threads(job.threads)
    dependencies = Dependencies(job.folder)
    maker = ReferenceMaker(job.reference, job.folder, after_a_probe=renew_deadline)
    found = None if job.reference.is_fixed_by_its_name else maker.identity()
    facts = maker.make()
    read_files = dependencies.files(job.reference.model.package)
    sources = (file for file in read_files if file.endswith(".py") and job.reference.model.package != "vitbench")
    facts = dataclasses.replace(facts, model_files=tuple(sorted({*facts.model_files, *sources})))
    return ReferenceAnswer(facts, read_files, dependencies.libraries(), found)


class ReferenceMaker:
    has_a_truth = True

    def __init__(
        self,
        reference: Reference,
        folder: str,
        built: Built | None = None,
        after_a_probe: Callable[[], None] = lambda: None,
    ) -> None:
        self.reference, self.folder, self._after_a_probe = reference, folder, after_a_probe
        self.dtype = models.dtype_of(reference.precision)
        self.tf32 = reference.precision is Precision.TF32
        self.built = built or models.construct(reference)
        self.drawer = Drawer(self.built)
        self.size = shapes.settle_size(reference, self.drawer)
        self.patch = shapes.patch_side(self.built.module, self.size)
        self.size_range: Range | None = shapes.size_range(reference, self.size, self.patch)
        self.timed = (reference.batch, self.size)
        self.truth = self._new_truth()

    @functools.cached_property
    def given(self) -> user_inputs.Given:
        return user_inputs.read(
            self.reference.inputs, self.drawer, *self.timed, are_sampled=self.reference.samples_inputs
        )

    def identity(self) -> Identity:
        """Before any call, which may fill a cache."""
        inputs = [self.drawer.example(*self.timed), self.given.probes]
        return identity.of(self.built.module, inputs, self.reference.model.package)

    def make(self) -> ModelFacts:
        timed = self._timed_probes(self.reference.batch)
        with blaming_the_size(self.reference, self.size):
            eager = self.ready(self.built)
            models.store_weights(self.built, self.folder)
            weights = sketching.sums_of(self.built.module.state_dict().values())
            result = eager.raw(timed[0].inputs)
        names, first = [name for name, _ in flatten(result)], probes.answer_of(result)
        if not names:
            raise TypeError(f"The model returns a {type(result).__name__}, in which there is no tensor")
        as_tuples, timed = as_tuples_expression(result), self._as_many_as_suit(timed, first)
        del result
        copy_error, stateful, counted = self._try_a_copy(timed, first)
        book, promised = AnswerBook(self.folder, names), self._promised_probes(timed)
        if stateful:  # Its answers hold only for these calls, in this order.
            checked, hazards, unchecked = self._in_order(book, timed + promised), list[Entry](), list[Finding]()
        else:
            checked, hazards, unchecked = self._answered(book, eager, timed, promised)
        sketch = self._sketch(book, eager, checked, weights, stateful) if self.has_a_truth else None
        answers = book.close(checked, hazards)
        compared = promise.wholly_compared([entry.probe for entry in checked], answers.probes)
        covers = promise.covered(compared, self._tensor_names(timed[0].inputs), self.patch)
        return ModelFacts(
            size=self.size,
            size_range=self.size_range,
            size_step=self.patch,
            weights=self.built.weights,
            images=timed[0].images,
            as_tuples=as_tuples,
            copy_error=copy_error,
            stateful=stateful,
            float64_problem=self.truth.float64_problem,
            model_files=_model_files(self.built.module),
            model_class=(type(self.built.module).__module__, type(self.built.module).__name__),
            arguments=len(timed[0].inputs),
            flops=counted,
            findings=(*self.built.findings, *self.given.findings, *unchecked),
            other_outputs=self.built.other_outputs,
            sketch=sketch,
            answers=dataclasses.replace(answers, covers=covers),
        )

    def widened(self, eager: EagerCall, stored: StoredModel, declared: Sequence[Declared], folder: str) -> ModelFacts:
        """The stored probes, and those at the shapes that a file declares, as far as eager accepts them."""
        facts, known = stored.facts, probes.read(stored.folder)
        checked, hazards = probes.load(stored.folder), probes.load(stored.folder, HAZARDS_FILE)
        timed = [probe for probe in checked if probe.timed_shape and probe.varies is not Varies.PLAIN]
        names, users = self._tensor_names(timed[0].inputs), [probe for probe in timed if probe.user_images]
        book = AnswerBook(folder, known["names"], prefix="declared")
        usual = book.add(timed[0], probes.expected_of(stored.folder, timed[0]))
        unusual = UnusualProbes(book, eager, self._answerer(eager, timed), usual, self.dtype)
        shapes_of_the_file = DeclaredShapes(declared, timed, names, self.patch, facts)

        def accepted(probe: Probe) -> list[Entry]:
            if not isinstance(entry := unusual.answered(probe), Entry):
                return []
            more = map(unusual.answered, with_users_images(probe, users))
            return [entry, *(each for each in more if isinstance(each, Entry))]

        outside = [probe.shape for probe in hazards]
        drawn = shapes_of_the_file.drawn(lambda shape, index: self._probe(shape, 300 + index, Varies.SHAPE), outside)
        added = [self._untied(entry, unusual.answered) for probe in drawn for entry in accepted(probe)]
        resized = shapes_of_the_file.resized([entry.probe for entry in added])
        added += [entry for probe in resized if self._is_safe(probe.inputs) for entry in accepted(probe)]
        checked += [entry.probe for entry in added]
        inside = [shapes_of(entry.probe.inputs) for entry in added]
        kept = [index for index, probe in enumerate(hazards) if shapes_of(probe.inputs) not in inside]
        probes.save(Path(folder, PROBES_FILE), known["names"], known["scales"], checked)
        probes.save(Path(folder, HAZARDS_FILE), known["names"], known["scales"], [hazards[index] for index in kept])
        every = (*facts.answers.probes, *(described(entry, known["scales"]) for entry in added))
        answers = dataclasses.replace(
            facts.answers,
            probes=every,
            hazards=tuple(facts.answers.hazards[index] for index in kept),
            covers=promise.covered(promise.wholly_compared(checked, every), names, shapes_of_the_file.size_step),
        )
        return dataclasses.replace(facts, answers=answers, size_step=shapes_of_the_file.size_step)

    def ready(self, built: Built) -> EagerCall:
        if built.weights is Weights.SEEDED:
            seed_weights(built.module, self.drawer.example(1, self.reference.built_at or self.size))
        return EagerCall(models.place(built.module, self.reference), self.reference.device, self.dtype, self.tf32)

    def _fresh_copy(self) -> EagerCall:
        copy = self.ready(models.construct(self.reference))
        seed_everything(2)  # A model that draws numbers as it runs must not draw the same ones by chance.
        return copy

    def _new_truth(self) -> Truth:
        return Truth(lambda: models.rebuild(self.reference, self.folder).module, self.reference.device)

    def _try_a_copy(self, timed: Sequence[Probe], first: Answer) -> tuple[float, bool, int | None]:
        """How far a fresh copy lies from eager, whether the model has state, and its FLOPs."""
        copy, floor = self._fresh_copy(), self.reference.precision.floor
        copy_error, drift = _changes(copy, timed, first)
        counted = flops.count(copy, timed[0].inputs)
        if max(copy_error, drift) > floor and self.has_a_truth:
            # A kernel that sums in no fixed order can come that far by rounding alone. In float64 it cannot.
            wide = Truth(lambda: self._fresh_copy().module, self.reference.device)
            wide_error, drift = _changes(wide, timed, self._new_truth()(timed[0].inputs))
            copy_error = copy_error if wide_error > floor else 0.0
        return copy_error if copy_error > floor else 0.0, drift > floor, counted

    def _answerer(self, eager: EagerCall, usual: Sequence[Probe]) -> Answerer:
        measured = answering.measured(eager, self.truth, self.reference.precision)

        def answerer(probe: Probe, eager: Answer) -> list[Expected | None]:
            expected = measured(probe, eager)
            self._after_a_probe()
            return expected

        return answerer

    def _answered(
        self, book: AnswerBook, eager: EagerCall, timed: Sequence[Probe], promised: Sequence[Probe]
    ) -> tuple[list[Entry], list[Entry], list[Finding]]:
        """The probes of the promise, those outside it, and what could not be checked."""
        answerer = self._answerer(eager, timed)

        def entry_of(probe: Probe) -> Entry:
            with blaming_the_promise(self.reference, probe):
                answer = eager(probe.inputs)
            return book.add(probe, answerer(probe, answer), answer)

        at_other_shapes = [self._untied(entry_of(probe), entry_of) for probe in promised]
        usual, unchecked = without_nonfinite([entry_of(probe) for probe in timed])
        unusual = UnusualProbes(book, eager, answerer, usual[0], self.dtype, unchecked)
        plain = unusual.plain(self.drawer.plain(*self.timed))
        varied = unusual.with_other_arguments(self._tensor_names(timed[0].inputs), self._is_safe)
        return [*usual, *plain, *at_other_shapes, *varied], list(self._hazards(unusual)), unusual.findings

    def _untied(self, entry: Entry, answered: Callable[[Probe], Entry | str]) -> Entry:
        """Draws a shape's probe again where a tie leaves an output out, for that shape may have no other."""
        for index in range(400, 400 + _MOST_DRAWS - 1):
            if all(entry.outputs) or entry.probe.user_images:
                break
            other = answered(self._probe(entry.probe.shape, index, Varies.SHAPE))
            entry = other if isinstance(other, Entry) else entry
        return entry

    def _sketch(
        self, book: AnswerBook, eager: EagerCall, checked: Sequence[Entry], weights: Sums, stateful: bool
    ) -> Sketch | None:
        """A factory's `inputs()` may hand out real data, and a model with state remembers the user's images."""
        drawn = [entry for entry in checked if entry.probe.varies is Varies.DRAWN][:_SKETCHED_PROBES]
        may_be_real = self.reference.model.is_a_factory and self.built.inputs is not None
        if not drawn or (stateful and (may_be_real or self.given.probes)):
            return None
        if may_be_real:
            unusual = UnusualProbes(book, eager, self._answerer(eager, []), drawn[0], self.dtype)
            found = unusual.answered(unusual.like_the_usual("", Varies.DRAWN, anonymous(drawn[0].probe.inputs, 0)))
            drawn = [found] if isinstance(found, Entry) else []
        sketched = (map(sketching.sketch_of, book.names, probes.expected_of(self.folder, each.probe)) for each in drawn)
        inputs = sketching.sums_of(tensors_of([each.probe.inputs for each in drawn]))
        return Sketch(weights, inputs, tuple(map(tuple, sketched))) if drawn else None

    def _in_order(self, book: AnswerBook, checked: Sequence[Probe]) -> list[Entry]:
        for probe in (each for each in checked if not each.timed_shape):
            with blaming_the_promise(self.reference, probe):
                EagerCall(self.built.module, self.reference.device, self.dtype, self.tf32)(probe.inputs)
        truth, rounding = self.truth if self.has_a_truth else None, probes.rounding_of(self.reference.precision)
        answered = answering.in_order(truth, self._fresh_copy(), checked, rounding)
        return [book.add(probe, expected, eager) for probe, (eager, expected) in zip(checked, answered, strict=True)]

    def _is_safe(self, inputs: Inputs) -> bool:
        """On a GPU, an index that is out of range ruins the process. So the CPU is asked first."""
        try:
            if self.reference.device != "cpu":
                self._on_the_cpu(inputs)
        except Exception:
            return False
        return True

    @functools.cached_property
    def _on_the_cpu(self) -> Truth:
        return Truth(lambda: models.rebuild(self.reference, self.folder).module, "cpu")

    def _tensor_names(self, inputs: Inputs) -> list[str]:
        return promise.tensor_names(self.built.module, inputs)

    def _probe(self, shape: shapes.Shape, index: int, varies: Varies) -> Probe:
        inputs = placed(self.drawer.probe(*shape, index), "cpu", self.dtype)
        return Probe(shapes.label(shape, self.timed), inputs, shape[0], shape, shape == self.timed, varies)

    def _timed_probes(self, images: int) -> list[Probe]:
        own = [
            Probe(label, placed(inputs, "cpu", self.dtype), images, self.timed, True, Varies.USERS, names)
            for (label, inputs), names in zip(self.given.probes, self.given.names, strict=True)
        ]
        drawn = max(2, math.ceil(LEAST_IMAGES / images))
        return own + [self._probe(self.timed, index, Varies.DRAWN) for index in range(drawn)]

    def _as_many_as_suit(self, timed: list[Probe], first: Answer) -> list[Probe]:
        """A dense output needs fewer drawn probes. So do inputs that ignore the batch, whose images are its rows."""
        images = self.reference.batch
        if not self.drawer.differ(self.timed, (images + 1, self.size)):
            images = next((len(output) for output in first if output.dim() > 1 and len(output)), 1)
        dense = max(_LEAST_DENSE_PROBES, _MOST_DRAWN_VALUES // max(1, sum(each.numel() for each in first)))
        drawn = min(dense, max(2, math.ceil(LEAST_IMAGES / images)))
        return [dataclasses.replace(probe, images=images) for probe in timed[: len(self.given.probes) + drawn]]

    def _promised_probes(self, timed: Sequence[Probe]) -> list[Probe]:
        promised = shapes.promised(self.reference, self.size, self.size_range, self.patch, self.built.own_size)
        drawn = [self._probe(shape, 100 + index, Varies.SHAPE) for index, shape in enumerate(promised)]
        users = [probe for probe in timed if probe.user_images]
        return [each for probe in drawn for each in (probe, *with_users_images(probe, users))]

    def _hazards(self, unusual: UnusualProbes) -> Iterator[Entry]:
        """Inputs outside the promise."""
        for index, shape in enumerate(shapes.unpromised(self.reference, self.size, self.size_range, self.patch)):
            with contextlib.suppress(Exception):
                if self.drawer.differ(self.timed, shape):
                    yield from unusual.outside_the_promise(self._probe(shape, 200 + index, Varies.OUTSIDE))
        yield from in_other_layouts(unusual.usual, self.dtype)
        if (pixels := self.drawer.raw_pixels(*self.timed)) is not None:
            entry = unusual.answered(unusual.like_the_usual("pixels of 0 to 255", Varies.OUTSIDE, pixels))
            yield from [entry] if isinstance(entry, Entry) else []


def _changes(call: Callable[[Inputs], Answer], timed: Sequence[Probe], wanted: Answer) -> tuple[float, float]:
    """How far a fresh model's first answer lies from the wanted one, and how far it has moved after some calls."""
    first = call(timed[0].inputs)
    for probe in timed[1:LEAST_IMAGES]:
        call(probe.inputs)
    return probes.difference(first, wanted), max(probes.difference(call(timed[0].inputs), first) for _ in range(2))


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
