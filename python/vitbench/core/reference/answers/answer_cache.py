"""Keeps each probe's truth and noise in the user's cache, so that the next `check` of the model need not compute them.

Nothing is taken on trust. A model's folder is named by all that the model was made from. In it, a probe's file is
named by its inputs and by the very bits of eager's answer, which is computed anew in every command.
"""

import contextlib
import zipfile
from pathlib import Path

from vitbench.core.reference import identity
from vitbench.worker import answer_files
from vitbench.worker.answer_files import ProbeAnswers
from vitbench.worker.probes import Answer, Probe
from vitbench.worker.structure import tensors_of

# An answer with more than this share of its input's values could be a picture of that input.
_LARGEST_PRIVATE_ANSWER = 1 / 16


class AnswerCache:
    def __init__(self, folder: Path, *, draws_real_data: bool) -> None:
        """`draws_real_data` says that a factory draws the inputs, so that any probe may hold the user's images."""
        self._folder, self._draws_real_data = folder, draws_real_data
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.touch()

    def file_for(self, probe: Probe, eager: Answer) -> str | None:
        """Returns the probe's cache path, or None if its answer could reveal a user's image and must not be kept."""
        if self._draws_real_data or probe.user_images:
            input_values = sum(tensor.numel() for tensor in tensors_of(probe.inputs))
            if sum(output.numel() for output in eager) > _LARGEST_PRIVATE_ANSWER * input_values:
                return None
        strides = [tensor.stride() for tensor in tensors_of(probe.inputs)]
        name = identity.of_values([probe.inputs, strides, probe.images, str(probe.varies), eager])
        return str(self._folder / f"{name[:32]}.pt")


def fetch(file: str) -> ProbeAnswers | None:
    """Reads cached answers, or returns None if the file is missing or damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            return answer_files.read(Path(file)) if archive.testzip() is None else None
    except Exception:  # Another command may remove it at any moment, and damage shows in many ways.
        return None


def keep(answers: ProbeAnswers) -> None:
    if answers.cache_file is not None:
        with contextlib.suppress(OSError, RuntimeError):  # torch reports a full disk as a RuntimeError.
            answer_files.write(Path(answers.cache_file), answers)
