"""Saves a reference's probes as the pairs that go with a shipped file. By default, the user's inputs are left out."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from vitbench import models
from vitbench.core.reference.answers import answering, pairs
from vitbench.core.reference.answers.answer_book import thinned
from vitbench.core.reference.answers.estimated_noise import NoiseEstimate
from vitbench.core.reference.probes import promise
from vitbench.core.reference.probes.anonymous import anonymous, find_file_with_example_image, is_a_picture
from vitbench.features.ship.records import Packed, PackJob
from vitbench.features.ship.worker.serving_data import class_output_of, image_argument_of, labels_of, preprocessing_of
from vitbench.formats import worker_of
from vitbench.models.built import Built
from vitbench.records.answers import Varies
from vitbench.records.errors import UsageError
from vitbench.records.limits import rms_limit, worst_limit
from vitbench.records.manifest import PAIRS_NOTES, PAIRS_SCHEMA
from vitbench.records.words import Precision
from vitbench.worker import answer_files, loading, probes
from vitbench.worker.drawing import PLAIN_IMAGES, Drawer, with_images
from vitbench.worker.expected import Expected
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.structure import Inputs, in_the_models_order, placed

_MOST_VALUES = 1 << 22
"""The limit on the number of values in all the answers together."""
_LOSS_AS_NOISE = 0.6
"""This share of a lossy file's error counts as noise. The RMS limit then allows about 1.5 times that error."""

Answered = tuple[Probe, list[Expected | None]]


def run(job: PackJob) -> Packed:
    """Writes the pairs to `job.file`, and returns the guards, preprocessing and labels that go with them."""
    model, packer = job.loadable.model, _Packer(job)
    checked, outputs = probes.load(model.folder), model.facts.answers.outputs
    names, dtype = [output.name for output in outputs], models.dtype_of(model.precision)
    if not job.with_inputs:
        packer.refuse_embedded_example()
        outputs = tuple(
            dataclasses.replace(output, constant_cosine=None, constant_top1=None, labels_lost_per_error=None)
            for output in outputs
        )
    limit = _MOST_VALUES // (sum(probe.images for probe in checked) * len(names))
    kept = [
        (probe, [output and thinned(output, limit) for output in expected])
        for probe, expected in packer.answered(checked)
    ]
    if not kept:
        raise UsageError("The model refuses inputs that vitbench drew. To ship its own with it, give --with-inputs.")
    inputs = [placed(probe.inputs, "cpu", dtype) for probe, _ in kept]
    answers = [[_as_returned(output) for output in expected] for _, expected in kept]
    notes = {
        **job.notes,
        "schema": PAIRS_SCHEMA,
        "digest": pairs.digest_of(inputs, answers),
        "is_lossy": job.is_lossy,
        "outputs": [dataclasses.asdict(output) for output in outputs],
        "covers": model.facts.answers.covers,
        "probes": [_probe_notes(*pair) for pair in kept],
    }
    results = [dict(zip(names, answer, strict=True)) if len(names) > 1 else answer[0] for answer in answers]
    torch.save({"inputs": inputs, "outputs": results, PAIRS_NOTES: notes}, job.file)
    steps = preprocessing_of(packer.built, checked[0].inputs, model.facts.size, model.reference.model.preprocessing)
    labels = job.given_labels or labels_of(packer.built, model.reference.model, model.facts) or job.validation_labels
    return Packed(
        promise.guards_of(
            promise.wholly_compared(checked, model.facts.answers.probes), model.precision.dtype, model.facts.size_step
        ),
        labels=tuple(probe.label for probe, _ in kept),
        holds_users_inputs=job.with_inputs
        and (packer.has_factory_inputs or any(probe.user_images for probe in checked)),
        is_sampled=any(output and output.stride > 1 for _, expected in kept for output in expected),
        preprocessing=None if isinstance(steps, str) else steps,
        why_no_preprocessing=steps if isinstance(steps, str) else "",
        labels_of_classes=labels,
        image_argument=None if isinstance(steps, str) else image_argument_of(checked, model.facts.size, dtype),
        class_output=class_output_of(packer.built, model.facts, labels),
    )


def _probe_notes(probe: Probe, expected: Sequence[Expected | None]) -> dict[str, Any]:
    counts = [math.prod(output.truth.shape[1:]) if output else 0 for output in expected]
    return {
        **{key: value for key, value in vars(probe).items() if key not in ("inputs", "answers")},
        "varies": str(probe.varies),
        "expected": answer_files.as_stored(expected),
        "limits": [(rms_limit(count), worst_limit(count)) for count in counts],
    }


def _as_returned(expected: Expected | None) -> torch.Tensor:
    """Returns the true values in the output's dtype and, unless only a sample of them is kept, in its shape."""
    if expected is None:
        return torch.zeros(0)
    values = expected.truth.to(getattr(torch, expected.dtype), copy=True)
    if expected.stride > 1 or expected.row_axis < 0:
        return values.flatten(1) if expected.stride > 1 else values.view(expected.shape)
    place = int(len(values) > 1)
    moved = torch.empty(expected.shape, device="meta").movedim(expected.row_axis, place).shape
    return values.view(moved).movedim(place, expected.row_axis).contiguous()


class _Packer:
    def __init__(self, job: PackJob) -> None:
        self._job, self._model, self._reference = job, job.loadable.model, job.loadable.reference
        self._dtype, self._rounding = (
            models.dtype_of(self._reference.precision),
            probes.rounding_of(self._reference.precision),
        )
        self.has_factory_inputs = self._reference.model.is_a_factory and self.built.inputs is not None
        """A factory's `inputs()` may hand out real data."""

    @functools.cached_property
    def built(self) -> Built:
        return models.rebuild(self._reference, self._model.folder)

    def refuse_embedded_example(self) -> None:
        """Raises if the artifact still holds its export example, and that looks like a real image."""
        loadable, name = self._job.loadable, None
        if self.has_factory_inputs:
            example = Drawer(self.built).example(self._reference.example_batch, self._model.facts.size)
            name = find_file_with_example_image(
                self._job.files, placed(example, "cpu", models.dtype_of(self._model.precision))
            )
        if kept_inputs := getattr(worker_of(loadable.format), "kept_inputs", None):
            loading.import_what_it_needs(loadable)
            name = Path(str(loadable.file)).name if any(map(is_a_picture, kept_inputs(loadable.file))) else name
        if name:
            raise UsageError(
                f"{name} holds the example that it was exported with, which looks like a real image. In your "
                "exporter, set `program.example_inputs = None` before it is saved. To ship it, give --with-inputs."
            )

    def answered(self, checked: Sequence[Probe]) -> Iterator[Answered]:
        """Yields each probe to ship with its expected outputs, which are computed again unless the stored ones fit."""
        chosen = list(checked) if self._job.with_inputs else list(self._without_user_data(checked))
        is_as_stored = all(probe.answers for probe in chosen) and len(chosen) == len(checked)
        if self._model.facts.stateful and (self._job.is_lossy or not is_as_stored):
            yield from self._in_order(chosen)
            return
        answerer = None
        for probe in chosen:
            if probe.answers and not self._job.is_lossy:
                yield probe, probes.expected_of(self._model.folder, probe)
            elif (answer := self._try_eager(probe.inputs)) is not None:
                answerer = answerer or self._answerer(chosen)
                yield probe, answerer(probe, answer)

    def _without_user_data(self, checked: Sequence[Probe]) -> Iterator[Probe]:
        """Drops the probes of the user's images, and redraws any that may hold user data, without their answers."""
        drawn = {probe.shape: probe for probe in reversed(checked) if probe.varies in (Varies.DRAWN, Varies.SHAPE)}
        for seed, probe in enumerate(checked):
            if probe.user_images and probe.varies is not Varies.ARGUMENT:
                continue
            if self.has_factory_inputs or probe.user_images:
                like = drawn.get(probe.shape, checked[0]) if probe.varies is Varies.PLAIN else probe
                inputs = anonymous(like.inputs, seed)
                inputs = with_images(inputs, PLAIN_IMAGES[probe.label]) if probe.varies is Varies.PLAIN else inputs
                probe = dataclasses.replace(probe, inputs=inputs, user_images=(), answers=None)
            yield probe

    @functools.cached_property
    def _eager(self) -> EagerCall:
        return EagerCall(
            self.built.module, self._reference.device, self._dtype, self._reference.precision is Precision.TF32
        )

    @functools.cached_property
    def _loaded(self) -> EagerCall:
        loaded, dtype = loading.load(self._job.loadable), models.dtype_of(self._model.precision)
        return EagerCall(loaded, self._reference.device, dtype, self._model.precision is Precision.TF32)

    def _file_answer(self, inputs: Inputs) -> Answer:
        names = [output.name for output in self._model.facts.answers.outputs]
        return probes.answer_of(in_the_models_order(self._loaded.raw(inputs), names))

    def _try_eager(self, inputs: Inputs) -> Answer | None:
        """Returns eager's answer, or None if eager raises or gives a NaN."""
        try:
            answer = self._eager(inputs)
        except Exception:
            return None
        return None if any(output.isnan().any() for output in answer) else answer

    def _truth(self) -> answering.Truth:
        return answering.Truth(
            lambda: models.rebuild(self._reference, self._model.folder).module, self._reference.device
        )

    def _answerer(self, chosen: Sequence[Probe]) -> answering.Answerer:
        """Returns the function that computes expected outputs. For a lossy file, its own error sets the noise."""
        if not self._job.is_lossy:
            return answering.measured(self._eager, self._truth(), self._reference.precision)
        usual = [probe for probe in chosen if probe.varies is Varies.DRAWN]
        estimate = NoiseEstimate(
            lambda: ((self._eager(probe.inputs), self._file_answer(probe.inputs)) for probe in usual),
            self._rounding,
            _LOSS_AS_NOISE,
        )
        return lambda probe, answer: estimate.expected(
            (answer, output := self._file_answer(probe.inputs)), output, probe.images
        )

    def _in_order(self, chosen: Sequence[Probe]) -> Iterator[Answered]:
        """Computes the expected outputs of a stateful model, which must see each probe once and in order."""
        is_lossy = self._job.is_lossy
        truth, other = (self._eager, self._file_answer) if is_lossy else (self._truth(), self._eager)
        answered = answering.in_order(truth, other, chosen, self._rounding, _LOSS_AS_NOISE if is_lossy else 1.0)
        return zip(chosen, (expected for _, expected in answered), strict=True)
