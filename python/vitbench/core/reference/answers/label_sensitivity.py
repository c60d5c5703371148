"""Measures how many labels a small error in a model's scores changes, so that a budget knows how many to expect."""

import dataclasses
from collections.abc import Callable, Sequence

import torch

from vitbench.records.answers import Answers
from vitbench.worker.drawing import with_changed_images
from vitbench.worker.probes import EagerCall, Probe, difference

_DISTURBANCES = (0.01, 0.1, 0.5)
"""The sizes of the noise that is added to the images, relative to their RMS value."""
_MOST_PROBES = 8


def added_to(answers: Answers, eager: EagerCall, users: Sequence[Probe]) -> Answers:
    """Sets `labels_lost_per_error` on each non-floating output, by adding noise to the user's images in `users`."""
    chosen = users[:: -(-len(users) // _MOST_PROBES) or 1]
    errors, lost = torch.zeros(len(_DISTURBANCES)), torch.zeros(len(_DISTURBANCES), len(answers.outputs))
    for probe in chosen:
        before = eager(probe.inputs)
        for index, size in enumerate(_DISTURBANCES):
            try:
                after = eager.with_checked_indexes(with_changed_images(probe.inputs, _image_noise_adder(size)))
            except Exception:  # The model may refuse such pixels. With no measure, no label may differ unwaived.
                return answers
            errors[index] += difference(after, before)
            pairs = zip(after, before, strict=True)
            lost[index] += torch.tensor([_share_changed(new, old) for new, old in pairs])
    if not errors.any():
        return answers
    slopes = (lost[errors > 0] / errors[errors > 0, None]).amax(0).tolist()
    outputs = (
        output if output.floating else dataclasses.replace(output, labels_lost_per_error=slope)
        for output, slope in zip(answers.outputs, slopes, strict=True)
    )
    return dataclasses.replace(answers, outputs=tuple(outputs))


def _share_changed(new: torch.Tensor, old: torch.Tensor) -> float:
    return float((new != old).float().mean().nan_to_num(0)) if new.shape == old.shape else 1.0


def _image_noise_adder(size: float) -> Callable[[torch.Tensor], None]:
    def disturb(images: torch.Tensor) -> None:
        values, generator = images.float(), torch.Generator().manual_seed(0)
        noise = size * values.square().mean().sqrt() * torch.randn(values.shape, generator=generator)
        images.copy_((values + noise).clamp(values.min(), values.max()))

    return disturb
