"""Makes a reference from a file that stands in for eager. docs/method.md gives the reasons."""

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from vitbench import models
from vitbench.core.reference.answers import answering
from vitbench.core.reference.answers.answer_book import AnswerBook
from vitbench.core.reference.answers.estimated_noise import with_raised_noise_floor
from vitbench.core.reference.answers.recording import Recorder
from vitbench.core.reference.making import ReferenceMaker
from vitbench.features.check.records import OldFileJob, StandInAnswer
from vitbench.formats import FORMATS, worker_of
from vitbench.models import from_factory
from vitbench.models.built import Built, first_line, seed_everything
from vitbench.models.checkpoint import read_tensor_file
from vitbench.records.answers import Origin
from vitbench.records.case import Size
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.promise import Declared
from vitbench.records.user_file import Signature
from vitbench.records.words import Precision, Weights
from vitbench.worker.drawing import Drawer, images_in, with_changed_images, with_images
from vitbench.worker.probes import EagerCall, Probe, rounding_of
from vitbench.worker.refusals import USUAL_SIDES, lacks_memory
from vitbench.worker.running import renew_deadline
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

_CALLS_TO_OPTIMISE = 3
_GIVE_ARGUMENTS = "give --inputs a .pt with a tuple of one call's arguments, or use --pairs."


def _maker_for(job: OldFileJob) -> ReferenceMaker:
    reference = job.reference
    if (device := torch.device(reference.device)).type == "cuda":
        torch.cuda.set_device(device.index or 0)
    from_factory.make_importable(reference.model)
    for name in job.calling.imports:
        importlib.import_module(name)
    old = _Function(worker_of(job.file.format).load(job.file.path, reference.device, job.calling))
    return _Maker(job, _build_stand_in(job, old))


def run(job: OldFileJob) -> StandInAnswer:
    torch.set_num_threads(job.threads)
    reference, maker = job.reference, _maker_for(job)
    facts = dataclasses.replace(maker.make(), model_files=(), flops=None)
    message = (
        f"There is no model, and so no float64 truth: {reference.model.spec} stands in for both. The noise is "
        "estimated from how far its answers move when its input moves by one rounding error. "
        "A fault that it has too cannot show."
    )
    note = Finding(Kind.NO_TRUTH, message, "Check against the model's code as well, where you can.")
    answers = dataclasses.replace(facts.answers, origin=Origin.OLDER_FILE)
    facts = dataclasses.replace(facts, findings=(note, *facts.findings), answers=answers)
    return StandInAnswer(facts, reference.precision, reference.batch)


class _Function(torch.nn.Module):
    """Wraps a loaded file as a module that has no weights, and so is neither cast nor moved."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.call: Callable[..., Any] = lambda *inputs: function(*inputs)

    def forward(self, *inputs: Any) -> Any:
        return self.call(*inputs)


def _build_stand_in(job: OldFileJob, old: torch.nn.Module) -> Built:
    """Wraps the old file as a model. If no size is given, it uses the first usual size that the file accepts."""
    reference, facts = job.reference, job.file.facts
    built = Built(old, Weights.OWN, inputs=_input_factory(reference.inputs))
    if built.inputs is None and (count := facts.tensors or (facts.arguments or (1,))[0]) > 1:
        raise UsageError(f"It takes {count} arguments, and does not say what they hold. So {_GIVE_ARGUMENTS}")
    call = EagerCall(old, reference.device, models.dtype_of(reference.precision), reference.precision is Precision.TF32)
    refusals = []
    for size in [reference.size] if reference.size else [(side, side) for side in USUAL_SIDES]:
        inputs = Drawer(built).example(reference.batch, size)
        try:
            for _ in range(_CALLS_TO_OPTIMISE):
                call.raw(inputs)
        except Exception as error:
            # The host process reads the error from the file's own input check.
            if lacks_memory(error) or FORMATS[job.file.format].input_check is not None:
                raise
            last_line = str(error).strip().rpartition("\n")[2]
            refusals.append(f"{[*map(list, shapes_of(inputs))]}: {last_line[:300] or first_line(error)}")
        else:
            return dataclasses.replace(built, own_size=size)
    raise UsageError(
        f"It refuses {reference.precision.dtype} inputs of the shapes {refusals[0].rstrip('.')}. "
        f"Give the --batch, --size and --precision that it takes. If it takes no batch of RGB images, {_GIVE_ARGUMENTS}"
    )


def _input_factory(paths: tuple[str, ...]) -> Callable[[int, Size], Inputs] | None:
    """Returns a function that draws inputs by shuffling the pixels of the first tuple in `--inputs`, if any."""
    contents = (read_tensor_file(path) for path in paths if Path(path).suffix.lower() in (".pt", ".pth"))
    arguments = next(
        (tuple(value) for value in contents if isinstance(value, list | tuple) and tensors_of(value)), None
    )
    if arguments is None:
        return None
    rows = tensors_of(arguments)[0].shape[:1]

    def shuffled(images: torch.Tensor) -> torch.Tensor:
        return images.flatten()[torch.randperm(images.numel())].view(images.shape)

    def inputs(batch: int, size: Size) -> Inputs:
        def in_batch(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[torch.arange(batch) % len(tensor)] if rows and tensor.shape[:1] == rows else tensor

        return with_images(map_tensors(in_batch, arguments), shuffled)

    return inputs


def _nudged(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    """Moves each floating value of the images up or down by one rounding error, or leaves it alone, at random."""
    generator, step = torch.Generator().manual_seed(0), torch.finfo(dtype).eps

    def nudge(tensor: torch.Tensor) -> None:
        if tensor.is_floating_point():
            tensor += (tensor * torch.randint(-1, 2, tensor.shape, generator=generator) * step).nan_to_num(0, 0, 0)

    return with_changed_images(inputs, nudge)


class _Maker(ReferenceMaker):
    """The file's answer is the truth, and its answer to a nudged input shows the noise."""

    has_a_truth = False

    def __init__(self, job: OldFileJob, built: Built) -> None:
        super().__init__(job.reference, job.folder, built, file=job.new_file, progress=renew_deadline)
        self._old_promise = Declared(job.file.facts.shapes, job.calling.inputs, job.file.facts.has_guards)
        self._skips_input_checks = FORMATS[job.file.format].input_check is not None

    def ready(self, built: Built) -> EagerCall:
        return EagerCall(built.module, self.reference.device, self.dtype, self.tf32)

    def fresh_copy(self) -> EagerCall:
        seed_everything(2)
        return self.ready(self.built)

    def recorder(self, book: AnswerBook, eager: EagerCall, timed: Sequence[Probe], cached: Path | None) -> Recorder:
        rounding = rounding_of(self.reference.precision)
        if all(images.is_floating_point() for images in images_in(timed[0].inputs)):
            answerer = answering.estimated(eager, lambda inputs: eager(_nudged(inputs, self.dtype)), timed, rounding)
        else:
            answerer = answering.estimated(eager, None, timed, with_raised_noise_floor(rounding))
        return Recorder(book, answerer, self.progress)

    def _declared(self, signature: Signature, arguments: int) -> list[Declared]:
        """Adds the older file's declared shapes, because it can judge only the shapes that it declares too."""
        declared = super()._declared(signature, arguments)
        return [*declared, self._old_promise] if declared and self._old_promise.is_free else []

    @property
    def takes_other_integers(self) -> bool:
        """Other integers are unsafe in compiled code, which checks no index, and on a GPU, where a bad one is fatal."""
        return self.reference.device == "cpu" and not self._skips_input_checks

    @property
    def takes_other_shapes(self) -> bool:
        return not self._skips_input_checks
