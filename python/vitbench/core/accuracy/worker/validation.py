"""Calls eager and some files on a validation set. Each image is decoded once, and none is kept."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench import models
from vitbench.core.accuracy.worker import kept_scores, scoring, validation_set
from vitbench.core.reference.images import image_files
from vitbench.core.reference.images.image_preprocessing import preprocessor_for
from vitbench.core.reference.images.image_slot import ImageSlot
from vitbench.core.reference.images.user_inputs import preprocessed
from vitbench.models.built import first_line
from vitbench.models.preprocessing import Preprocessor
from vitbench.records.accuracy import Validated, ValidationJob
from vitbench.records.answers import Origin
from vitbench.records.case import digest
from vitbench.records.errors import UsageError
from vitbench.records.job import Loadable
from vitbench.records.words import Precision
from vitbench.worker import compat, loading, probes
from vitbench.worker.running import report_progress
from vitbench.worker.structure import Inputs, in_the_models_order, placed

_MOST_DECODERS, _LEAST_IMAGES_AT_ONCE, _SECONDS_BETWEEN_REPORTS = 8, 32, 0.5


def run(job: ValidationJob) -> Validated:
    torch.set_num_threads(job.threads)
    model, images = job.eager.model, validation_set.read(job.validation.path)
    answers, usual = model.facts.answers, probes.load(model.folder)[0].inputs
    built = models.rebuild(model.reference, model.folder) if answers.origin is Origin.MODEL else None
    slot = ImageSlot.of(usual, model.facts.size)
    preprocessor, folder = preprocessor_for(built, slot, model.reference.model.preprocessing), None
    scorer: scoring.TopOne | scoring.ByMetric
    if (metric := job.validation.metric) is None:
        scorer = scoring.TopOne.of(answers, images, built.labels() if built else None)
        if job.eager_key:
            settings = job.eager_key, scorer.output, torch.__version__
            folder = kept_scores.folder_for(job.scores_folder, images, *settings)
    else:  # A metric's scores are not kept, for nobody can tell all that it reads.
        names = [each.name for each in answers.outputs]
        scorer = scoring.ByMetric(
            metric, scoring.metric_of(metric), names, images.files, {0} if len(names) == 1 else set()
        )

    known = kept_scores.read(folder) if folder else None
    callers = [_caller(each, loading.load_with_kept_outputs(each), slot.rows) for each in job.files]
    if known is None:
        callers.append(_caller(job.eager, built.module if built else loading.load(job.eager), slot.rows))
    records = [np.zeros(len(images.files), scoring.RECORD) for _ in callers]
    for start, pixels in _decoded(images.files if callers else [], preprocessor, slot.rows, job.threads):
        batches = [slot.filled(usual, each) for each in _in_whole_batches(pixels, slot.rows)]
        for index in reversed(range(len(callers))):  # Eager first, for a metric that fails on its answer.
            own = records[index][start : start + len(pixels)]
            scorer.fill(own, start, callers[index](batches), is_eager=index == len(job.files))
    eager = records.pop() if known is None else known
    if known is None and folder:
        kept_scores.write(folder, eager)

    def compared(own: np.ndarray, left_out: Sequence[str]) -> Any:
        is_kept = _unlike(images.files, left_out)
        if not (kept := np.fromiter(is_kept, bool)).any():
            raise UsageError("The file was made with every image of the validation set, so none is left to judge it.")
        return scorer.compared(eager, own, kept, preprocessor.in_words)

    # Paths are left out, because the set may lie elsewhere on another night.
    contents = digest([(os.path.basename(file), os.path.getsize(file)) for file in images.files], list(images.labels))
    return Validated(
        replace(compared(eager, ()), set_digest=contents[:16]), tuple(map(compared, records, job.left_out))
    )


def _unlike(files: Sequence[str], others: Sequence[str]) -> Iterator[bool]:
    """By content, for the images that a file was made with are often copies."""
    contents = {Path(each).read_bytes() for each in others if os.path.isfile(each)}
    sizes = set(map(len, contents))
    return (
        not sizes or os.path.getsize(file) not in sizes or Path(file).read_bytes() not in contents for file in files
    )


def _caller(loadable: Loadable, function: Any, rows: int) -> Callable[[Sequence[Inputs]], list[list[torch.Tensor]]]:
    model = loadable.model
    names, dtype = [each.name for each in model.facts.answers.outputs], models.dtype_of(model.precision)

    def answer(inputs: Inputs) -> list[torch.Tensor]:
        outputs = in_the_models_order(function(*placed(inputs, model.reference.device, dtype)), names)
        # An output that is not one row an image belongs to all of them.
        by_image = (each if each.shape[:1] == (rows,) else each.expand(rows, *each.shape) for each in outputs)
        return [each.to("cpu", copy=True) for each in by_image]

    def answer_all(batches: Sequence[Inputs]) -> list[list[torch.Tensor]]:
        compat.set_tf32(model.precision is Precision.TF32)
        with torch.inference_mode():
            return [answer(each) for each in batches]

    return answer_all


def _in_whole_batches(pixels: torch.Tensor, rows: int) -> Sequence[torch.Tensor]:
    """The last is filled up from the first images."""
    if len(pixels) % rows:
        pixels = pixels[torch.arange(len(pixels) + -len(pixels) % rows) % len(pixels)]
    return list(pixels.split(rows))


def _decoded(
    files: Sequence[str], preprocessor: Preprocessor, rows: int, cores: int
) -> Iterator[tuple[int, torch.Tensor]]:
    """Some batches at a time. They travel as arrays, for tensors would need shared memory, of which a container has
    little."""
    step, reported = -(-_LEAST_IMAGES_AT_ONCE // rows) * rows, 0.0

    def decode(starts: Sequence[int]) -> np.ndarray | str:
        try:
            return np.stack([_pixels(file, preprocessor).numpy() for file in files[starts[0] : starts[0] + step]])
        except UsageError as error:  # A loader would raise it anew, with a traceback in its message.
            return str(error)

    starts = range(0, len(files), step)
    workers = min(cores, _MOST_DECODERS, len(starts) - 1) if starts else 0
    loader = torch.utils.data.DataLoader(starts, collate_fn=decode, num_workers=workers)
    for start, pixels in zip(starts, loader, strict=True):
        if isinstance(pixels, str):
            raise UsageError(pixels)
        yield start, torch.from_numpy(pixels)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS or start == starts[-1]:
            report_progress(start + len(pixels), len(files))
            reported = time.monotonic()


def _pixels(file: str, preprocessor: Preprocessor) -> torch.Tensor:
    try:
        image = image_files.open_image(Path(file))
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{file} cannot be read: {first_line(error)} Mend it, or take it out of the set.") from error
    return preprocessed(file, image, preprocessor)
