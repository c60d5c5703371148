"""Puts the user's images into probes of other shapes, for a budget means nothing on drawn ones."""

import dataclasses
from collections.abc import Iterator, Sequence

import torch

from vitbench.worker.drawing import channel_axis, images_in
from vitbench.worker.probes import Probe
from vitbench.worker.structure import map_tensors, tensors_of

_MOST_IMAGES = 16


def with_users_images(drawn: Probe, users: Sequence[Probe]) -> Iterator[Probe]:
    """Yields copies of the drawn probe that hold an evenly spaced sample of the user's images, resized to fit."""
    slot = next((tensor for tensor in images_in(drawn.inputs) if tensor.dim() == 4), None)
    if slot is None or (axis := channel_axis(slot)) is None:
        return
    place = next(index for index, tensor in enumerate(tensors_of(drawn.inputs)) if tensor is slot)
    available = [
        (name, image.movedim(axis, 0))
        for probe in users
        for name, image in zip(probe.user_images, tensors_of(probe.inputs)[place], strict=False)
        if name is not None
    ]
    chosen, rows = available[:: -(-len(available) // max(_MOST_IMAGES, len(slot))) or 1], len(slot)
    for start in range(0, len(chosen), rows):
        names, images = zip(*(chosen[(start + row) % len(chosen)] for row in range(rows)), strict=True)
        size = slot.movedim(axis, 1).shape[2:]
        resized = torch.nn.functional.interpolate(torch.stack(images).float(), size, mode="bilinear", antialias=True)
        filled = torch.empty_like(slot).copy_(resized.movedim(1, axis))
        inputs = map_tensors(lambda old, filled=filled: filled if old is slot else old, drawn.inputs)  # type: ignore[misc]
        named = tuple(name if start + row < len(chosen) else None for row, name in enumerate(names))
        yield dataclasses.replace(drawn, inputs=inputs, user_images=named)
