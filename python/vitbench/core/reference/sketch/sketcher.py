"""Checksums a model's true answers and its preprocessing, so that a later result can be compared with them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from vitbench.core.reference import identity
from vitbench.core.reference.answers import answering
from vitbench.core.reference.answers.answer_book import AnswerBook, Entry
from vitbench.core.reference.answers.recording import Recorder
from vitbench.core.reference.probes.choosing import Chosen
from vitbench.core.reference.probes.unusual_probes import UnusualProbes
from vitbench.core.reference.sketch import checksums
from vitbench.core.reference.sketch.probes import Questions
from vitbench.models.built import library, seed_everything
from vitbench.records.errors import UsageError
from vitbench.records.manifest import ModelFacts
from vitbench.records.sketch import Sketch, Sums
from vitbench.worker import probes
from vitbench.worker.expected import Expected
from vitbench.worker.probes import EagerCall, Probe
from vitbench.worker.refusals import lacks_memory

if TYPE_CHECKING:
    from vitbench.core.reference.making import ReferenceMaker


def sketch_probes_of(maker: "ReferenceMaker", checked: Sequence[Probe], *, stateful: bool) -> Questions:
    return Questions.of(checked, may_be_real=maker.draws_real_data, with_any_arguments=not stateful)


@dataclass(frozen=True)
class Sketcher:
    maker: "ReferenceMaker"
    weights: Sums
    """The checksums of the weights, taken before the first call, which may change a buffer."""

    def of_a_reference(self, recorder: Recorder, eager: EagerCall, chosen: Chosen, stateful: bool) -> Sketch | None:
        questions = sketch_probes_of(self.maker, [entry.probe for entry in chosen.promised], stateful=stateful)
        if stateful:
            sketch = self._in_order(recorder.book.names, questions)
        else:
            sketch = self._answered(recorder, eager, chosen.promised, questions)
        if sketch is None:
            return None
        earlier = self.maker.stored and self.maker.stored.facts.sketch
        sketch = _update_sketch(earlier, sketch) if earlier else self._with_the_preprocessing(sketch)
        return replace(sketch, refused=tuple(item.subject for item in chosen.not_applicable))

    def again(self, facts: ModelFacts) -> Sketch | None:
        """Recomputes a stored model's sketch on the same probes, with the weights that its folder has now."""
        maker, names = self.maker, [output.name for output in facts.answers.outputs]
        eager, questions = (
            maker.ready(maker.built),
            sketch_probes_of(maker, probes.load(maker.folder), stateful=facts.stateful),
        )
        if facts.stateful:
            sketch = self._in_order(names, questions)
        else:
            recorder = maker.recorder(AnswerBook(maker.folder, names), eager, questions.drawn, None)
            first = recorder.record(questions.drawn[0], eager(questions.drawn[0].inputs))
            sketch = self._answered(recorder, eager, [first], questions)
        return sketch and facts.sketch and _update_sketch(facts.sketch, sketch)

    def _answered(
        self, recorder: Recorder, eager: EagerCall, known: Sequence[Entry], questions: Questions
    ) -> Sketch | None:
        """Sketches a stateless model's answers, reusing the entries in `known`."""
        entries = {identity.of_values(entry.probe.inputs): entry for entry in known}
        unusual = UnusualProbes(recorder, eager, known[0], self.maker.dtype)

        def answer(probe: Probe) -> Sequence[Expected | None] | None:
            entry = entries.get(identity.of_values(probe.inputs)) or unusual.answered(probe)
            return recorder.estimate(entry) if isinstance(entry, Entry) else None

        return questions.sketch(self.weights, recorder.book.names, map(answer, questions.every))

    def _in_order(self, names: Sequence[str], questions: Questions) -> Sketch | None:
        """Sketches a stateful model from a fresh copy, so that it remembers none of the user's images."""
        maker, rounding = self.maker, probes.rounding_of(self.maker.reference.precision)
        try:
            answered = answering.in_order(maker.new_truth(), maker.fresh_copy(), questions.every, rounding)
        except Exception as error:  # It may refuse noise in place of its factory's inputs. No comparison then passes.
            if lacks_memory(error):
                raise
            return None
        return questions.sketch(self.weights, names, (expected for _, expected in answered))

    def _with_the_preprocessing(self, sketch: Sketch) -> Sketch:
        """Adds a checksum of a preprocessed test image: an oblong one, which shows resize and crop, else of `size`."""
        built, size = self.maker.built, self.maker.size
        try:
            preprocessor = built.preprocessor(size) if built.preprocessor else None
        except UsageError:  # A model's folder may lack a processor, and then has no preprocessing.
            preprocessor = None
        except Exception:
            return replace(sketch, preprocessing_failed=True)
        if preprocessor is None:
            return sketch
        for height, width in ((size[0] * 5 // 4 + 3, size[1] * 3 // 2 + 1), size):
            pixels = np.random.RandomState(0).randint(256, size=(height, width, 3)).astype(np.uint8)
            seed_everything(0)
            with contextlib.suppress(Exception):  # It may refuse that size.
                values = torch.as_tensor(preprocessor.apply(library("PIL.Image", "pillow").fromarray(pixels)))
                return replace(sketch, preprocessing=checksums.sums_of([values]))
        return replace(sketch, preprocessing_failed=True)


def _update_sketch(earlier: Sketch, sketch: Sketch) -> Sketch:
    """Returns `earlier` with the new sketch's weights, inputs and answers. Its preprocessing is kept."""
    return replace(earlier, weights=sketch.weights, inputs=sketch.inputs, probes=sketch.probes, promise=sketch.promise)
