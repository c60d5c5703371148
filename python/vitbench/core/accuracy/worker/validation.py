"""Calls eager and some files on a validation set. Each image is decoded once, and none is kept."""

import math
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

_MAX_DECODERS, _MIN_CHUNK_IMAGES, _SECONDS_BETWEEN_REPORTS = 8, 32, 0.5


def run(job: ValidationJob) -> Validated:
    """Scores eager and each of the job's files on the validation set. Eager's scores may come from the cache."""
    torch.set_num_threads(job.threads)
    model, images = job.eager.model, validation_set.read(job.validation.path)
    answers, example = model.facts.answers, probes.load(model.folder)[0].inputs
    built = models.rebuild(model.reference, model.folder) if answers.origin is Origin.MODEL else None
    slot = ImageSlot.of(example, model.facts.size)
    preprocessor, folder = preprocessor_for(built, slot, model.reference.model.preprocessing), None
    scorer: scoring.TopOne | scoring.ByMetric
    if (metric := job.validation.metric) is None:
        scorer = scoring.TopOne.of(answers, images, job.labels or (built.labels() if built else None))
        if job.eager_key:
            settings = job.eager_key, scorer.output, torch.__version__
            folder = kept_scores.folder_for(job.scores_folder, images, *settings)
    else:  # A metric's scores are not cached, because it may depend on anything.
        names = [output.name for output in answers.outputs]
        scorer = scoring.ByMetric(
            metric, scoring.metric_of(metric), names, images.files, {0} if len(names) == 1 else set()
        )

    cached = kept_scores.read(folder) if folder else None
    callers = [_caller(file, loading.load_with_kept_outputs(file), slot.rows) for file in job.files]
    if cached is None:
        callers.append(_caller(job.eager, built.module if built else loading.load(job.eager), slot.rows))
    records = [np.zeros(len(images.files), scoring.RECORD) for _ in callers]
    for start, pixels in _decode_chunks(images.files if callers else [], preprocessor, slot.rows, job.threads):
        batches = [slot.filled(example, batch) for batch in _in_whole_batches(pixels, slot.rows)]
        for index in reversed(range(len(callers))):  # Eager goes first, to expose a faulty metric.
            chunk = records[index][start : start + len(pixels)]
            scorer.fill(chunk, start, callers[index](batches), is_eager=index == len(job.files))
    eager = records.pop() if cached is None else cached
    if cached is None and folder:
        kept_scores.write(folder, eager)

    def compared(file_records: np.ndarray, left_out: Sequence[str]) -> Any:
        is_kept = _unlike(images.files, left_out)
        if not (kept := np.fromiter(is_kept, bool)).any():
            raise UsageError("The file was made with every image of the validation set, so none is left to judge it.")
        return scorer.compared(eager, file_records, kept, preprocessor.in_words)

    # Paths are left out, because the set may lie elsewhere on another night.
    contents = digest([(os.path.basename(file), os.path.getsize(file)) for file in images.files], list(images.labels))
    return Validated(
        replace(compared(eager, ()), set_digest=contents[:16]), tuple(map(compared, records, job.left_out))
    )


def _unlike(files: Sequence[str], others: Sequence[str]) -> Iterator[bool]:
    """Yields whether each file differs from all `others` in content, since calibration images are often copies."""
    contents = {Path(path).read_bytes() for path in others if os.path.isfile(path)}
    sizes = set(map(len, contents))
    return (
        not sizes or os.path.getsize(file) not in sizes or Path(file).read_bytes() not in contents for file in files
    )


def _caller(loadable: Loadable, function: Any, rows: int) -> Callable[[Sequence[Inputs]], list[list[torch.Tensor]]]:
    """Returns a function that runs `function` on batches, and gives CPU outputs with a row for each image."""
    model = loadable.model
    names, dtype = [output.name for output in model.facts.answers.outputs], models.dtype_of(model.precision)

    def answer(inputs: Inputs) -> list[torch.Tensor]:
        outputs = in_the_models_order(function(*placed(inputs, model.reference.device, dtype)), names)
        # An output without a row for each image is shared by all the images.
        by_image = (out if out.shape[:1] == (rows,) else out.expand(rows, *out.shape) for out in outputs)
        return [output.to("cpu", copy=True) for output in by_image]

    def answer_all(batches: Sequence[Inputs]) -> list[list[torch.Tensor]]:
        compat.set_tf32(model.precision is Precision.TF32)
        with torch.inference_mode():
            return [answer(batch) for batch in batches]

    return answer_all


def _in_whole_batches(pixels: torch.Tensor, rows: int) -> Sequence[torch.Tensor]:
    """Splits the images into batches of `rows`. The last batch is padded with the first images."""
    if len(pixels) % rows:
        pixels = pixels[torch.arange(len(pixels) + -len(pixels) % rows) % len(pixels)]
    return list(pixels.split(rows))


def _decode_chunks(
    files: Sequence[str], preprocessor: Preprocessor, images_per_call: int, cores: int
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields chunks of preprocessed images, each with the index of its first, and reports progress.

    The loader's workers send arrays, because tensors would need shared memory, of which a container has little.
    """
    step, last_report = math.ceil(_MIN_CHUNK_IMAGES / images_per_call) * images_per_call, 0.0

    def decode(batch_of_one: Sequence[int]) -> np.ndarray | str:
        (first,) = batch_of_one
        try:
            return np.stack([_load_pixels(file, preprocessor).numpy() for file in files[first : first + step]])
        except UsageError as error:  # A loader would raise it anew, with a traceback in its message.
            return str(error)

    starts = range(0, len(files), step)
    workers = min(cores, _MAX_DECODERS, len(starts) - 1) if starts else 0  # One chunk is not worth a process.
    loader = torch.utils.data.DataLoader(starts, collate_fn=decode, num_workers=workers)
    for start, pixels in zip(starts, loader, strict=True):
        if isinstance(pixels, str):
            raise UsageError(pixels)
        yield start, torch.from_numpy(pixels)
        if time.monotonic() - last_report > _SECONDS_BETWEEN_REPORTS or start == starts[-1]:
            report_progress(start + len(pixels), len(files))
            last_report = time.monotonic()


def _load_pixels(file: str, preprocessor: Preprocessor) -> torch.Tensor:
    try:
        image = image_files.open_image(Path(file))
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{file} cannot be read: {first_line(error)} Fix it, or take it out of the set.") from error
    return preprocessed(file, image, preprocessor)
