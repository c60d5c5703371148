"""Puts the user's images into probes of other shapes, for a budget means nothing on drawn ones."""

import dataclasses
from collections.abc import Iterator, Sequence

import torch

from vitbench.worker.drawing import channel_axis, images_in
from vitbench.worker.probes import Probe
from vitbench.worker.structure import map_tensors, tensors_of

_MOST_IMAGES = 16


def with_users_images(drawn: Probe, users: Sequence[Probe]) -> Iterator[Probe]:
    """Probes like the drawn one that hold some of the images in `users`, from first to last, brought to its size."""
    slot = next((each for each in images_in(drawn.inputs) if each.dim() == 4), None)
    if slot is None or (axis := channel_axis(slot)) is None:
        return
    place = next(index for index, each in enumerate(tensors_of(drawn.inputs)) if each is slot)
    given = [
        (name, image.movedim(axis, 0))
        for probe in users
        for name, image in zip(probe.user_images, tensors_of(probe.inputs)[place], strict=False)
        if name is not None
    ]
    chosen, rows = given[:: -(-len(given) // max(_MOST_IMAGES, len(slot))) or 1], len(slot)
    for start in range(0, len(chosen), rows):
        names, images = zip(*(chosen[(start + row) % len(chosen)] for row in range(rows)), strict=True)
        size = slot.movedim(axis, 1).shape[2:]
        resized = torch.nn.functional.interpolate(torch.stack(images).float(), size, mode="bilinear", antialias=True)
        filled = torch.empty_like(slot).copy_(resized.movedim(1, axis))
        inputs = map_tensors(lambda each, filled=filled: filled if each is slot else each, drawn.inputs)  # type: ignore[misc]
        named = tuple(name if start + row < len(chosen) else None for row, name in enumerate(names))
        yield dataclasses.replace(drawn, inputs=inputs, user_images=named)
