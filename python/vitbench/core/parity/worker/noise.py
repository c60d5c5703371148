"""Measures more noise on the probes where an answer has not yet passed, and measures those answers again."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from vitbench import models
from vitbench.core.reference.answers import answer_cache, answering, noise_runs
from vitbench.records.job import StoredModel
from vitbench.records.launch import Check, Stage
from vitbench.records.manifest import HAZARDS_FILE
from vitbench.records.noise import NoiseAnswer, NoiseJob, Remeasured
from vitbench.records.words import Precision
from vitbench.worker import answer_files, probes
from vitbench.worker.answer_files import ProbeAnswers
from vitbench.worker.expected import Deviation, deviations, share_of
from vitbench.worker.noise import Measurement, NoiseMeter
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.running import renew_deadline

_LARGEST_FIGURE = 1e30  # JSON has no infinity.


def run(job: NoiseJob) -> NoiseAnswer:
    torch.set_num_threads(job.threads)
    return measured(job, renew_deadline)


def measured(job: NoiseJob, progress: Callable[[], None] = lambda: None) -> NoiseAnswer:
    promised, hazards = probes.load(job.model.folder), probes.load(job.model.folder, HAZARDS_FILE)
    tasks = {
        promised[index].answers: _Task(job.model, promised[index], must_complete=True) for index in job.to_complete
    }
    for check in job.checks:
        probe = (hazards if check.stage is Stage.HAZARDS else promised)[check.probe]
        tasks.setdefault(probe.answers, _Task(job.model, probe)).checks.append(check)
    _measure_until_settled(job.model, list(tasks.values()), progress)
    return NoiseAnswer({path: figures for task in tasks.values() for path, figures in task.figures.items()})


def complete(model: StoredModel) -> None:
    """Measures the full noise of every probe in the promise, for a job that compares answers with them itself."""
    measured(NoiseJob(model, torch.get_num_threads(), to_complete=tuple(range(len(model.facts.answers.probes)))))


class _Task:
    """One probe, and the answers to it that are waiting for more noise."""

    def __init__(self, model: StoredModel, probe: Probe, *, must_complete: bool = False) -> None:
        """With `must_complete`, all the noise runs are made even if the waiting answers pass with fewer."""
        self.probe, self._must_complete = probe, must_complete
        self.file = Path(model.folder, str(probe.answers))
        """The file with this probe's true answers and the noise that has been measured so far."""
        self.checks: list[Check] = []
        """The calls whose saved answers did not pass under that noise."""
        self.figures: dict[str, tuple[Remeasured | None, ...]] = {}
        """Each output's error under the latest noise, by the path of the saved answer."""

    def is_settled_by(self, answers: ProbeAnswers) -> bool:
        """Compares the waiting answers with the current noise, and returns True if no more noise is needed."""
        is_complete, all_pass = answers.so_far is None, True
        for check in self.checks:
            measured = deviations(_load_saved_answer(check), answers.expected)
            all_pass &= all(share_of(output) <= 1 for output in measured if output is not None)
            self.figures[str(check.kept_answer)] = tuple(_figures(output, is_complete) for output in measured)
        return is_complete or (all_pass and not self._must_complete)


def _measure_until_settled(model: StoredModel, tasks: Sequence[_Task], progress: Callable[[], None]) -> None:
    meter = functools.cache(lambda: _noise_meter(model))
    values = [sum(output.truth.numel() for output in answer_files.read(task.file).expected if output) for task in tasks]
    for batch in noise_runs.in_batches(tasks, values):
        waiting: list[tuple[_Task, ProbeAnswers, Measurement]] = []
        for task in batch:
            if not task.is_settled_by(answers := answer_files.read(task.file)):
                measurement = noise_runs.resumed(meter(), task.probe, answers, may_have_changed=not model.made_just_now)
                waiting.append((task, answers, measurement))
        while waiting:
            measurements = [measurement for _, _, measurement in waiting]
            meter().add_runs(measurements, min(measurement.runs for measurement in measurements) + 1)
            progress()
            waiting = [entry for entry in waiting if not _is_settled_and_saved(meter(), *entry)]


def _is_settled_and_saved(meter: NoiseMeter, task: _Task, before: ProbeAnswers, measurement: Measurement) -> bool:
    if not task.is_settled_by(answers := answer_files.rounded(noise_runs.updated(before, meter, measurement))):
        return False
    answer_files.write(task.file, answers)
    answer_cache.keep(answers)
    return True


def _noise_meter(model: StoredModel) -> NoiseMeter:
    reference = model.reference
    module, dtype = models.rebuild(reference, model.folder).module, models.dtype_of(reference.precision)
    eager = EagerCall(module, reference.device, dtype, reference.precision is Precision.TF32)
    return answering.noise_meter(eager, answering.Truth(lambda: module, reference.device), reference.precision)


def _load_saved_answer(check: Check) -> Answer:
    answer = []
    for index, output in enumerate(check.outputs):
        dtype = getattr(torch, output.dtype)
        if math.prod(output.shape):
            content = torch.from_numpy(np.fromfile(f"{check.kept_answer}.{index}", np.uint8))
            answer.append(content.view(dtype).view(output.shape))
        else:
            answer.append(torch.empty(output.shape, dtype=dtype))
    return answer


def _figures(deviation: Deviation | None, is_complete: bool) -> Remeasured | None:
    if deviation is None:
        return None
    rms, worst = (min(figure, _LARGEST_FIGURE) for figure in (deviation.rms, deviation.worst))
    return Remeasured(rms, worst, deviation.mismatches, provisional=not is_complete)
