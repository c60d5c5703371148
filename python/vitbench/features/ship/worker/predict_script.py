"""Checks a shipped `predict.py` from image files to answers, against the model's own preprocessing and eager."""

import dataclasses
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from vitbench import models
from vitbench.core.reference.answers import answering
from vitbench.core.reference.images.image_files import open_image
from vitbench.core.reference.images.image_preprocessing import preprocessor_for
from vitbench.core.reference.images.image_slot import ImageSlot
from vitbench.features.ship.records import PREPROCESSING, PredictJob
from vitbench.features.ship.worker.serving_data import pixel_gap, write_test_images
from vitbench.formats import FORMATS
from vitbench.models import from_factory
from vitbench.models.built import Built
from vitbench.records.job import Done
from vitbench.records.limits import MAX_PIXEL_LEVELS
from vitbench.records.words import Precision
from vitbench.worker import loading, probes
from vitbench.worker.expected import first_fault
from vitbench.worker.probes import EagerCall, Probe
from vitbench.worker.structure import in_the_models_order, placed

# Runs in a fresh interpreter, in which the packages named in its second argument cannot be imported.
_CALLER = """
import json, pickle, sys
folder, hidden, path, result, *files = sys.argv[1:]
sys.modules.update(dict.fromkeys(json.loads(hidden)))
sys.path[:] = [folder, *json.loads(path)]
import predict
pixels = [predict.preprocess(predict.read_image(file), predict.STEPS) for file in files]
with open(result, "wb") as stream:
    calls = [predict.outputs_of(*files[at : at + predict.BATCH]) for at in range(0, len(files), predict.BATCH)]
    pickle.dump((pixels, calls, predict.BATCH), stream)
sys.exit(predict.main(files))
"""


def run(job: PredictJob) -> Done:
    torch.set_num_threads(job.threads)
    model, reference = job.loadable.model, job.loadable.reference
    checked, built = probes.load(model.folder), models.rebuild(reference, model.folder)
    slot = ImageSlot.of(checked[0].inputs, model.facts.size)
    files = write_test_images(Path(tempfile.mkdtemp()), slot.size)
    pixels, calls, batch = _call_script(job, files)

    steps = json.loads(Path(job.folder, PREPROCESSING).read_bytes())
    preprocessor = preprocessor_for(built, slot, reference.model.preprocessing)
    for file, given in zip(files, pixels, strict=True):
        if (gap := pixel_gap(given, np.asarray(preprocessor.apply(open_image(file))), steps)) > MAX_PIXEL_LEVELS:
            raise RuntimeError(f"On a {file.stem} image, its pixels are {gap:.2g} levels from {preprocessor.source}.")

    fault_in = _fault_finder(job, built)
    like = next(probe for probe in checked if probe.shape[1] == checked[0].shape[1] and probe.shape[0] <= batch)
    for number, outputs in enumerate(calls):
        chunk = pixels[number * batch : (number + 1) * batch]
        images = torch.from_numpy(np.stack([chunk[row % len(chunk)] for row in range(batch)]))
        inputs = placed(slot.filled(like.inputs, images), "cpu", models.dtype_of(reference.precision))
        if fault := fault_in(
            dataclasses.replace(like, inputs=inputs), [torch.from_numpy(values) for values in outputs.values()]
        ):
            raise RuntimeError(f"On a {files[number * batch].stem} image, {fault}.")
    return Done()


def _call_script(job: PredictJob, files: Sequence[Path]) -> tuple[list[np.ndarray], list[dict[str, np.ndarray]], int]:
    """Returns the script's pixels for each file, its outputs for each batch of them, and the size of a batch."""
    hidden = ["vitbench", *(["torch"] if FORMATS[job.loadable.format].predicts_with else [])]
    from_factory.make_importable(job.loadable.reference.model)
    result = Path(tempfile.mkdtemp(), "result")
    arguments = [job.folder, json.dumps(hidden), json.dumps(sys.path), *map(str, (result, *files))]
    done = subprocess.run([sys.executable, "-I", "-B", "-c", _CALLER, *arguments], capture_output=True, check=False)
    if done.returncode or len(done.stdout.splitlines()) != len(files):
        raise RuntimeError((done.stderr.decode(errors="replace").splitlines() or ["It printed no line an image."])[-1])
    called: tuple[list[np.ndarray], list[dict[str, np.ndarray]], int] = pickle.loads(result.read_bytes())
    return called


def _fault_finder(job: PredictJob, built: Built) -> Callable[[Probe, list[torch.Tensor]], str | None]:
    """An exact file must give eager's answers. A lossy one must give those of the file as it was checked."""
    model, reference = job.loadable.model, job.loadable.reference
    names, tf32 = [output.name for output in model.facts.answers.outputs], model.precision is Precision.TF32
    if job.is_lossy:
        loaded = EagerCall(loading.load(job.loadable), reference.device, models.dtype_of(model.precision), tf32)

        def differs_from_the_file(probe: Probe, outputs: list[torch.Tensor]) -> str | None:
            wanted = probes.answer_of(in_the_models_order(loaded.raw(probe.inputs), names))
            error = probes.difference(outputs, wanted)
            return f"it is {error:.2g} from the file as it was checked" if error > model.precision.floor else None

        return differs_from_the_file
    eager = EagerCall(built.module, reference.device, models.dtype_of(reference.precision), tf32)
    truth = answering.Truth(lambda: models.rebuild(reference, model.folder).module, reference.device)
    answerer = answering.measured(eager, truth, reference.precision)

    def differs_from_eager(probe: Probe, outputs: list[torch.Tensor]) -> str | None:
        answer = eager(probe.inputs)
        # numpy has no bfloat16, so such an output comes as float32.
        narrowed = [
            output.bfloat16() if like.dtype == torch.bfloat16 else output
            for output, like in zip(outputs, answer, strict=True)
        ]
        return first_fault(names, narrowed, answerer(probe, answer))

    return differs_from_eager
