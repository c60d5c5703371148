"""Works out what is expected on each probe of a reference, and writes it into the reference's folder."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from vitbench.core.reference.answers import answer_cache, noise_runs
from vitbench.core.reference.answers.answer_book import AnswerBook, Entry, thinned_for_a_hazard
from vitbench.core.reference.answers.answer_cache import AnswerCache
from vitbench.core.reference.answers.answering import Answerer, Truth
from vitbench.records.answers import Varies
from vitbench.records.limits import NOISE_RUNS
from vitbench.worker.answer_files import ProbeAnswers
from vitbench.worker.expected import Expected
from vitbench.worker.noise import NoiseMeter
from vitbench.worker.probes import Answer, Probe


class Recorder:
    """Records the expected outputs of a stand-in for the model, whose noise is estimated in one step."""

    def __init__(self, book: AnswerBook, answerer: Answerer, progress: Callable[[], None]) -> None:
        self.book, self._answerer, self._progress = book, answerer, progress

    def record(self, probe: Probe, eager: Answer) -> Entry:
        self._progress()
        return self.book.add(probe, self._answerer(probe, eager), eager)

    def completed(self, entries: Sequence[Entry]) -> list[Entry]:
        """Returns the entries with their noise fully measured."""
        return list(entries)

    def estimate(self, entry: Entry) -> Sequence[Expected | None]:
        """Returns the entry's expected outputs, with the likely noise where its measurement is incomplete."""
        return self.book.read(entry).expected

    def reused(self, entries: Sequence[Entry]) -> int:
        """Counts the entries that came from the cache."""
        return 0


class MeasuringRecorder(Recorder):
    """Records a model's truth and one noise sample for each probe. The other samples are taken only on request."""

    def __init__(
        self, book: AnswerBook, meter: NoiseMeter, truth: Truth, cache: AnswerCache | None, progress: Callable[[], None]
    ) -> None:
        self.book, self._meter, self._truth, self._cache, self._progress = book, meter, truth, cache, progress
        self._reused: set[str | None] = set()

    def record(self, probe: Probe, eager: Answer) -> Entry:
        cache_file = self._cache.file_for(probe, eager) if self._cache else None
        if cached := (answer_cache.fetch(cache_file) if cache_file else None):
            answers = dataclasses.replace(cached, cache_file=cache_file)
            self._truth.float64_problem = self._truth.float64_problem or cached.float64_problem
        else:
            measured = self._measured(probe, eager)
            answers = dataclasses.replace(measured, float64_problem=self._truth.float64_problem, cache_file=cache_file)
            answer_cache.keep(answers)
        entry = self.book.add_answers(probe, answers, noise_runs.estimate(answers, self._meter.rounding), eager)
        if cached:
            self._reused.add(entry.probe.answers)
        self._progress()
        return entry

    def _measured(self, probe: Probe, eager: Answer) -> ProbeAnswers:
        measurement = self._meter.begin(probe.inputs, eager, probe.images)
        if not self._meter.can_pause(measurement):
            expected = self._meter.finish(measurement, eager)
            return ProbeAnswers(thinned_for_a_hazard(expected) if probe.varies is Varies.OUTSIDE else expected)
        if probe.varies is Varies.OUTSIDE:
            measurement.sums = thinned_for_a_hazard(measurement.sums)
        return noise_runs.begun(self._meter, measurement)

    def completed(self, entries: Sequence[Entry]) -> list[Entry]:
        waiting = [entry for entry in entries if not entry.has_full_noise]
        values = [sum(math.prod(output.sample.shape) for output in entry.outputs if output) for entry in waiting]
        done = {}
        for batch in noise_runs.in_batches(waiting, values):
            stored = [self.book.read(entry) for entry in batch]
            measurements = [
                noise_runs.resumed(self._meter, entry.probe, answers, may_have_changed=False)
                for entry, answers in zip(batch, stored, strict=True)
            ]
            for runs in range(1, NOISE_RUNS + 1):
                self._meter.add_runs(measurements, runs)
                self._progress()
            for entry, answers, measurement in zip(batch, stored, measurements, strict=True):
                answer_cache.keep(answers := noise_runs.updated(answers, self._meter, measurement))
                done[entry.probe.answers] = self.book.rewrite(entry, answers)
        return [done.get(entry.probe.answers, entry) for entry in entries]

    def estimate(self, entry: Entry) -> Sequence[Expected | None]:
        return noise_runs.estimate(self.book.read(entry), self._meter.rounding)

    def reused(self, entries: Sequence[Entry]) -> int:
        return sum(entry.probe.answers in self._reused for entry in entries)
