"""Reads `--inputs`: images, folders of them, `.npy` and `.pt`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.records.case import Size, size_text
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.worker import image_files
from vitbench.worker.drawing import Drawer, channel_axis
from vitbench.worker.models.built import Built, first_line, library, some_of
from vitbench.worker.models.checkpoint import read_tensor_file
from vitbench.worker.shapes import image_size
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

MOST_IMAGES = 256
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Given:
    probes: list[tuple[str, Inputs]]
    """Each with its label."""
    findings: tuple[Finding, ...] = ()
    names: tuple[tuple[str | None, ...], ...] = ()
    """For each probe, its images. None for one that only fills the batch."""


def read(paths: tuple[str, ...], drawer: Drawer, batch: int, size: Size) -> Given:
    """The last batch is filled up from the first images."""
    if not paths:
        return Given([])
    found = [image_files.find(Path(path)) for path in paths]
    files, skipped = [file for each, _ in found for file in each], [name for _, each in found for name in each]
    _refuse_too_many(len(files))
    example = drawer.example(batch, size)
    probes: list[tuple[str, Inputs]] = []
    images: list[tuple[str, torch.Tensor]] = []
    names_by_probe: list[tuple[str | None, ...]] = []
    image_names: list[str] = []
    for file in files:
        content = _content(file)
        if isinstance(content, list | tuple):
            probes.append((file.name, _arguments(file, content, example)))
            names_by_probe.append(tuple(_numbered(file, batch)))
        else:
            own = list(_images(file, content, drawer.built, _Slot.of(example, size)))
            images += [(file.name, image) for image in own]
            image_names += _numbered(file, len(own))
            _refuse_too_many(len(images))
    if images:
        slot = _Slot.of(example, size)
        for start in range(0, len(images), slot.rows):
            names, group = zip(*(images[(start + row) % len(images)] for row in range(slot.rows)), strict=True)
            label = names[0] if len(set(names)) == 1 else f"the batch from {names[0]}"
            probes.append((label, slot.filled(drawer.probe(batch, size, start), torch.stack(group))))
            names_by_probe.append((*image_names[start:], *[None] * slot.rows)[: slot.rows])
    return Given(probes, (_what_was_read(len(files), skipped),), tuple(names_by_probe))


def _numbered(file: Path, images: int) -> list[str]:
    return [str(file)] if images == 1 else [f"{file}[{index}]" for index in range(images)]


def _what_was_read(files: int, skipped: list[str]) -> Finding:
    read = f"Read {files} file{'s' * (files != 1)} of --inputs, and skipped"
    if not skipped:
        return Finding(Kind.INPUTS_READ, f"{read} none.")
    remedy = "What is hidden, or is no image, is skipped in a folder. A file that --inputs names is always read."
    return Finding(Kind.INPUTS_READ, f"{read} {len(skipped)}: {some_of(skipped)}.", remedy)


def _refuse_too_many(count: int) -> None:
    if count > MOST_IMAGES:
        raise UsageError(f"--inputs holds {count} images, and the limit is {MOST_IMAGES}. A few dozen are plenty.")


@dataclass(frozen=True)
class _Slot:
    """The argument that takes the user's images. The other arguments stay as drawn."""

    index: int
    """Among the tensors of a call."""
    example: torch.Tensor
    """As [N, C, H, W], whatever the model's order."""
    channels_last: bool

    @staticmethod
    def of(example: Inputs, size: Size) -> "_Slot":
        """The first that has three channels at the size, for a mask may come before the images."""
        slots = [
            _Slot(index, tensor.movedim(axis, -3).reshape(-1, tensor.shape[axis], *sides), axis == -1)
            for index, tensor in enumerate(tensors_of(example))
            if tensor.dim() < 5 and (axis := channel_axis(tensor)) and (sides := image_size(tensor))
        ]
        if not slots:
            raise UsageError(
                f"The model takes arguments of the shapes {shapes_of(example)}, and none is a batch of images. "
                "Give --inputs a .pt with a tuple of the arguments."
            )
        return min(slots, key=lambda slot: (slot.channels != 3, slot.size != size))

    @property
    def rows(self) -> int:
        return len(self.example)

    @property
    def channels(self) -> int:
        return int(self.example.shape[1])

    @property
    def size(self) -> Size:
        return self.example.shape[2], self.example.shape[3]

    @property
    def takes_raw_pixels(self) -> bool:
        """Values of 0 to 255, which no normalised image reaches."""
        return self.example.dtype == torch.uint8 or bool(self.example.min() >= 0 and self.example.max() > 127)

    def filled(self, drawn: Inputs, images: torch.Tensor) -> Inputs:
        ordered, indexes = images.movedim(1, -1) if self.channels_last else images, count()
        inputs: Inputs = map_tensors(lambda old: _like(old, ordered) if next(indexes) == self.index else old, drawn)
        return inputs


def _like(mould: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """In the example's layout and dtype, for that is what the artifacts are exported for."""
    return torch.empty_like(mould).copy_(tensor.reshape(mould.shape))


def _content(file: Path) -> Any:
    if file.suffix.lower() in (".pt", ".pth"):
        return read_tensor_file(str(file))
    try:
        if file.suffix.lower() == ".npy":
            return torch.from_numpy(np.load(file, allow_pickle=False))
        return image_files.open_image(file)
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{file} cannot be read: {error}. --inputs takes images, .npy and .pt.") from error


def _arguments(file: Path, content: Any, example: Inputs) -> Inputs:
    inputs: Inputs = map_tensors(torch.Tensor.detach, tuple(content))
    if shapes_of(inputs) != shapes_of(example):
        raise UsageError(
            f"{file} holds arguments of the shapes {shapes_of(inputs)}, and the model takes {shapes_of(example)}. "
            "Give the --batch and --size that they were made for."
        )
    moulds = iter(tensors_of(example))
    moulded: Inputs = map_tensors(lambda tensor: _like(next(moulds), tensor), inputs)
    return moulded


def _images(file: Path, content: Any, built: Built, slot: _Slot) -> Iterator[torch.Tensor]:
    """Each as [C, H, W]."""
    if not isinstance(content, torch.Tensor) and file.suffix.lower() not in image_files.TENSOR_SUFFIXES:
        yield _preprocessed(file, content, built, slot)
        return
    if not isinstance(content, torch.Tensor) or content.dim() not in (3, 4):
        held = f"shape {list(content.shape)}" if isinstance(content, torch.Tensor) else f"a {type(content).__name__}"
        raise UsageError(f"{file} holds {held}. Give [N, 3, H, W] or [3, H, W], or a tuple of the model's arguments.")
    rows = content.detach() if content.dim() == 4 else content.detach()[None]
    if not len(rows):
        raise UsageError(f"{file} holds no images: its shape is {list(rows.shape)}.")
    _refuse_too_many(len(rows))
    axis = channel_axis(rows)
    taken = slot.example.shape[1:]
    for row in rows.movedim(axis or -3, -3):
        if row.dtype == torch.uint8 and axis is not None:
            pixels = row.permute(1, 2, 0).squeeze(2).numpy()
            yield _preprocessed(file, library("PIL.Image", "pillow").fromarray(pixels), built, slot)
        elif row.is_floating_point() and slot.example.is_floating_point() and row.shape == taken:
            yield row.float()
        else:
            remedy = f"Floating values are taken as already preprocessed, at {size_text(slot.size)}: give --size, or"
            raise UsageError(
                f"{file} holds {row.dtype} images of shape {list(rows.shape[1:])}, and the model takes "
                f"{slot.example.dtype} ones with {slot.channels} channels. "
                f"{remedy if slot.example.is_floating_point() else 'Give'} uint8 pixels."
            )


def _preprocessed(file: Path, image: Any, built: Built, slot: _Slot) -> torch.Tensor:
    if built.preprocess is None:
        return _fitted(image, slot)
    try:
        pixels = built.preprocess(image.convert("RGB"), slot.size)
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(_cannot_preprocess(file, slot, first_line(error))) from error
    if pixels.shape != slot.example.shape[1:]:
        raise UsageError(_cannot_preprocess(file, slot, f"It gives the shape {list(pixels.shape)}."))
    return pixels


def _cannot_preprocess(file: Path, slot: _Slot, reason: str) -> str:
    return (
        f"The library's preprocessing cannot bring {file} to {size_text(slot.size)}. {reason} "
        "Preprocess the images yourself, and give --inputs as .npy or .pt."
    )


def _fitted(image: Any, slot: _Slot) -> torch.Tensor:
    """For a model that does not say how it wants images: raw pixels where it draws those, and else ImageNet's."""
    fitted = library("PIL.ImageOps", "pillow").fit(image.convert(_MODES[slot.channels]), slot.size[::-1])
    pixels = np.atleast_3d(np.asarray(fitted, dtype=np.float64))
    if not slot.takes_raw_pixels:
        mean, std = (each if slot.channels == 3 else np.mean(each) for each in (_IMAGENET_MEAN, _IMAGENET_STD))
        pixels = (pixels / 255 - mean) / std
    return torch.from_numpy(pixels).permute(2, 0, 1).float()
