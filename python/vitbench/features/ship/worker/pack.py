"""Saves a reference's probes as the pairs that go with a shipped file. The user's inputs stay behind."""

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
from vitbench.core.reference.probes.anonymous import anonymous, holds_the_example, is_a_picture
from vitbench.features.ship.records import Packed, PackJob
from vitbench.features.ship.worker.serving_data import labels_of, preprocessing_of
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
"""Of all the answers together."""
_SHARE_OF_A_LOSS = 0.6
"""Of a lossy file's error, this much counts as noise. At the limit of the RMS, that is half as far off again."""

Answered = tuple[Probe, list[Expected | None]]


def run(job: PackJob) -> Packed:
    model, packer = job.loadable.model, _Packer(job)
    checked, outputs = probes.load(model.folder), model.facts.answers.outputs
    names, dtype = [output.name for output in outputs], models.dtype_of(model.precision)
    if not job.with_inputs:
        packer.refuse_a_file_with_the_example()
        outputs = tuple(
            dataclasses.replace(each, constant_cosine=None, constant_top1=None, labels_lost_per_error=None)
            for each in outputs
        )
    most = _MOST_VALUES // (sum(probe.images for probe in checked) * len(names))
    kept = [(probe, [due and thinned(due, most) for due in own]) for probe, own in packer.answered(checked)]
    if not kept:
        raise UsageError("The model refuses inputs that vitbench drew. To ship its own with it, give --with-inputs.")
    inputs = [placed(probe.inputs, "cpu", dtype) for probe, _ in kept]
    answers = [[_as_returned(due) for due in expected] for _, expected in kept]
    notes = {
        **job.notes,
        "schema": PAIRS_SCHEMA,
        "digest": pairs.digest_of(inputs, answers),
        "is_lossy": job.is_lossy,
        "outputs": [dataclasses.asdict(each) for each in outputs],
        "covers": model.facts.answers.covers,
        "probes": [_as_noted(*each) for each in kept],
    }
    results = [dict(zip(names, answer, strict=True)) if len(names) > 1 else answer[0] for answer in answers]
    torch.save({"inputs": inputs, "outputs": results, PAIRS_NOTES: notes}, job.file)
    steps = preprocessing_of(packer.built, checked[0].inputs, model.facts.size, model.reference.model.preprocessing)
    return Packed(
        promise.guards_of(
            promise.wholly_compared(checked, model.facts.answers.probes), model.precision.dtype, model.facts.size_step
        ),
        labels=tuple(probe.label for probe, _ in kept),
        holds_users_inputs=job.with_inputs and (packer.draws_its_own or any(each.user_images for each in checked)),
        is_sampled=any(due and due.stride > 1 for _, expected in kept for due in expected),
        preprocessing=None if isinstance(steps, str) else steps,
        why_no_preprocessing=steps if isinstance(steps, str) else "",
        labels_of_classes=labels_of(packer.built, model.facts),
    )


def _as_noted(probe: Probe, expected: Sequence[Expected | None]) -> dict[str, Any]:
    values = [math.prod(due.truth.shape[1:]) if due else 0 for due in expected]
    return {
        **{key: value for key, value in vars(probe).items() if key not in ("inputs", "answers")},
        "varies": str(probe.varies),
        "expected": answer_files.as_stored(expected),
        "limits": [(rms_limit(each), worst_limit(each)) for each in values],
    }


def _as_returned(due: Expected | None) -> torch.Tensor:
    """The truth in the output's own dtype and, unless only some of its values are kept, its shape."""
    if due is None:
        return torch.zeros(0)
    values = due.truth.to(getattr(torch, due.dtype), copy=True)
    if due.stride > 1 or due.row_axis < 0:
        return values.flatten(1) if due.stride > 1 else values.view(due.shape)
    place = int(len(values) > 1)
    moved = torch.empty(due.shape, device="meta").movedim(due.row_axis, place).shape
    return values.view(moved).movedim(place, due.row_axis).contiguous()


class _Packer:
    def __init__(self, job: PackJob) -> None:
        self._job, self._model, self._reference = job, job.loadable.model, job.loadable.reference
        self._dtype, self._rounding = (
            models.dtype_of(self._reference.precision),
            probes.rounding_of(self._reference.precision),
        )
        self.draws_its_own = self._reference.model.is_a_factory and self.built.inputs is not None
        """A factory's `inputs()` may hand out real data."""

    @functools.cached_property
    def built(self) -> Built:
        return models.rebuild(self._reference, self._model.folder)

    def refuse_a_file_with_the_example(self) -> None:
        loadable, name = self._job.loadable, None
        if self.draws_its_own:
            example = Drawer(self.built).example(self._reference.example_batch, self._model.facts.size)
            name = holds_the_example(self._job.files, placed(example, "cpu", models.dtype_of(self._model.precision)))
        if kept_inputs := getattr(worker_of(loadable.format), "kept_inputs", None):
            loading.import_what_it_needs(loadable)
            name = Path(str(loadable.file)).name if any(map(is_a_picture, kept_inputs(loadable.file))) else name
        if name:
            raise UsageError(
                f"{name} holds the example that it was exported with, which looks like a real image. In your "
                "exporter, set `program.example_inputs = None` before it is saved. To ship it, give --with-inputs."
            )

    def answered(self, checked: Sequence[Probe]) -> Iterator[Answered]:
        chosen = list(checked) if self._job.with_inputs else list(self._without_the_users(checked))
        is_as_stored = all(probe.answers for probe in chosen) and len(chosen) == len(checked)
        if self._model.facts.stateful and (self._job.is_lossy or not is_as_stored):
            yield from self._in_order(chosen)
            return
        answerer = None
        for probe in chosen:
            if probe.answers and not self._job.is_lossy:
                yield probe, probes.expected_of(self._model.folder, probe)
            elif (answer := self._sound_answer(probe.inputs)) is not None:
                answerer = answerer or self._answerer(chosen)
                yield probe, answerer(probe, answer)

    def _without_the_users(self, checked: Sequence[Probe]) -> Iterator[Probe]:
        """A probe that is drawn anew has no answers."""
        drawn = {probe.shape: probe for probe in reversed(checked) if probe.varies in (Varies.DRAWN, Varies.SHAPE)}
        for seed, probe in enumerate(checked):
            if probe.user_images and probe.varies is not Varies.ARGUMENT:
                continue
            if self.draws_its_own or probe.user_images:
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

    def _of_the_file(self, inputs: Inputs) -> Answer:
        names = [each.name for each in self._model.facts.answers.outputs]
        return probes.answer_of(in_the_models_order(self._loaded.raw(inputs), names))

    def _sound_answer(self, inputs: Inputs) -> Answer | None:
        try:
            answer = self._eager(inputs)
        except Exception:
            return None
        return None if any(each.isnan().any() for each in answer) else answer

    def _truth(self) -> answering.Truth:
        return answering.Truth(
            lambda: models.rebuild(self._reference, self._model.folder).module, self._reference.device
        )

    def _answerer(self, chosen: Sequence[Probe]) -> answering.Answerer:
        if not self._job.is_lossy:
            return answering.measured(self._eager, self._truth(), self._reference.precision)
        usual = [probe for probe in chosen if probe.varies is Varies.DRAWN]
        estimate = NoiseEstimate(
            lambda: ((self._eager(each.inputs), self._of_the_file(each.inputs)) for each in usual),
            self._rounding,
            _SHARE_OF_A_LOSS,
        )
        return lambda probe, answer: estimate.expected(
            (answer, own := self._of_the_file(probe.inputs)), own, probe.images
        )

    def _in_order(self, chosen: Sequence[Probe]) -> Iterator[Answered]:
        """A model with state answers each probe once."""
        is_lossy = self._job.is_lossy
        truth, other = (self._eager, self._of_the_file) if is_lossy else (self._truth(), self._eager)
        answered = answering.in_order(truth, other, chosen, self._rounding, _SHARE_OF_A_LOSS if is_lossy else 1.0)
        return zip(chosen, (expected for _, expected in answered), strict=True)
