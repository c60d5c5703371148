"""Reads `--inputs`: images, folders of them, `.npy` and `.pt`."""

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.core.accuracy.worker import validation_set
from vitbench.core.reference.images import image_files
from vitbench.core.reference.images.image_preprocessing import preprocessor_for
from vitbench.core.reference.images.image_slot import ImageSlot, like, stacked
from vitbench.models.built import library, some_of
from vitbench.models.checkpoint import read_tensor_file
from vitbench.models.preprocessing import Preprocessor
from vitbench.records.accuracy import STAND_IN_IMAGES
from vitbench.records.case import Preprocessing, Size, size_text
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.worker.drawing import Drawer, channel_axis
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

MOST_IMAGES = 256


@dataclass(frozen=True)
class Given:
    probes: list[tuple[str, Inputs]]
    """The label and the inputs of each probe."""
    findings: tuple[Finding, ...] = ()
    names: tuple[tuple[str | None, ...], ...] = ()
    """The names of each probe's images. A name is None where the image only pads the batch."""


def read(
    paths: tuple[str, ...],
    drawer: Drawer,
    batch: int,
    size: Size,
    *,
    are_sampled: bool = False,
    stated: Preprocessing | None = None,
) -> Given:
    """Reads the user's files into probes, padding the last batch with the first images.

    With `are_sampled`, the paths are validation sets, of which only a sample is read.
    """
    if not paths:
        return Given([])
    find = _sample_validation_set if are_sampled else image_files.find
    listings = [find(Path(path)) for path in paths]
    files, skipped = (
        [file for group, _ in listings for file in group],
        [name for _, group in listings for name in group],
    )
    _refuse_too_many(len(files))
    example = drawer.example(batch, size)
    preprocessor = functools.cache(lambda: preprocessor_for(drawer.built, ImageSlot.of(example, size), stated))
    image_files.require_full_range(files)
    probes: list[tuple[str, Inputs]] = []
    images: list[tuple[str, torch.Tensor]] = []
    names_by_probe: list[tuple[str | None, ...]] = []
    image_names: list[str] = []
    for file in files:
        content = _content(file)
        if isinstance(content, list | tuple):
            probes.append((file.name, _arguments(file, content, example)))
            names_by_probe.append(tuple(_name_images(file, batch)))
        else:
            file_images = list(_images(file, content, preprocessor, ImageSlot.of(example, size)))
            images += [(file.name, image) for image in file_images]
            image_names += _name_images(file, len(file_images))
            _refuse_too_many(len(images))
    if images:
        slot, is_preprocessed = ImageSlot.of(example, size), bool(preprocessor.cache_info().currsize)
        # A preprocessing gives [C, H, W], so its strides say nothing to a model that takes the channels last.
        keeps_strides = not is_preprocessed or not (slot.channels_last or preprocessor().is_made_up)
        for start in range(0, len(images), slot.rows):
            names, group = zip(*(images[(start + row) % len(images)] for row in range(slot.rows)), strict=True)
            label = names[0] if len(set(names)) == 1 else f"the batch from {names[0]}"
            probes.append(
                (label, slot.filled(drawer.probe(batch, size, start), stacked(group), keeps_strides=keeps_strides))
            )
            names_by_probe.append((*image_names[start:], *[None] * slot.rows)[: slot.rows])
    finding = _files_read_finding(len(files), skipped, are_sampled)
    if preprocessor.cache_info().currsize:
        finding = replace(finding, message=f"{finding.message} Preprocessed with {preprocessor().in_words}.")
    return Given(probes, (finding,), tuple(names_by_probe))


def _sample_validation_set(path: Path) -> tuple[list[Path], list[str]]:
    """Samples files of a validation set at random, because a set is often sorted by class or cycles through them."""
    files = validation_set.read(str(path)).files
    return [*map(Path, sorted(random.Random(0).sample(files, min(len(files), STAND_IN_IMAGES))))], []


def _name_images(file: Path, images: int) -> list[str]:
    return [str(file)] if images == 1 else [f"{file}[{index}]" for index in range(images)]


def _files_read_finding(files: int, skipped: list[str], are_sampled: bool) -> Finding:
    if are_sampled:
        return Finding(Kind.INPUTS_READ, f"{files} images of --validation stand in for --inputs.")
    read = f"Read {files} file{'s' * (files != 1)} of --inputs, and skipped"
    if not skipped:
        return Finding(Kind.INPUTS_READ, f"{read} none.")
    remedy = "What is hidden, or is no image, is skipped in a folder. A file that --inputs names is always read."
    return Finding(Kind.INPUTS_READ, f"{read} {len(skipped)}: {some_of(skipped)}.", remedy)


def _refuse_too_many(count: int) -> None:
    if count > MOST_IMAGES:
        raise UsageError(f"--inputs holds {count} images, and the limit is {MOST_IMAGES}. A few dozen are plenty.")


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
    """Checks saved arguments against the example's shapes, and casts them to its dtypes."""
    inputs: Inputs = map_tensors(torch.Tensor.detach, tuple(content))
    if shapes_of(inputs) != shapes_of(example):
        raise UsageError(
            f"{file} holds arguments of the shapes {shapes_of(inputs)}, and the model takes {shapes_of(example)}. "
            "Give the --batch and --size that they were made for."
        )
    templates = iter(tensors_of(example))
    cast: Inputs = map_tensors(lambda tensor: tensor.to(next(templates).dtype, copy=True), inputs)
    return cast


def _images(
    file: Path, content: Any, preprocessor: Callable[[], Preprocessor], slot: ImageSlot
) -> Iterator[torch.Tensor]:
    """Yields each image in a file's content as a preprocessed [C, H, W] tensor."""
    if not isinstance(content, torch.Tensor) and file.suffix.lower() not in image_files.TENSOR_SUFFIXES:
        yield preprocessed(file, content, preprocessor())
        return
    if not isinstance(content, torch.Tensor) or content.dim() not in (3, 4):
        held = f"shape {list(content.shape)}" if isinstance(content, torch.Tensor) else f"a {type(content).__name__}"
        raise UsageError(f"{file} holds {held}. Give [N, 3, H, W] or [3, H, W], or a tuple of the model's arguments.")
    rows = content.detach() if content.dim() == 4 else content.detach()[None]
    if not len(rows):
        raise UsageError(f"{file} holds no images: its shape is {list(rows.shape)}.")
    _refuse_too_many(len(rows))
    axis = channel_axis(rows)
    image_shape = slot.example.shape[1:]
    for row in rows.movedim(axis or -3, -3):
        if row.dtype == torch.uint8 and axis is not None:
            pixels = row.permute(1, 2, 0).squeeze(2).numpy()
            yield preprocessed(file, library("PIL.Image", "pillow").fromarray(pixels), preprocessor())
        elif row.is_floating_point() and slot.example.is_floating_point() and row.shape == image_shape:
            is_in_the_models_order = (axis == -1) == slot.channels_last
            yield row.float() if is_in_the_models_order else like(slot.example[0], row).float()
        else:
            remedy = f"Floating values are taken as already preprocessed, at {size_text(slot.size)}: give --size, or"
            raise UsageError(
                f"{file} holds {row.dtype} images of shape {list(rows.shape[1:])}, and the model takes "
                f"{slot.example.dtype} ones with {slot.channels} channels. "
                f"{remedy if slot.example.is_floating_point() else 'Give'} uint8 pixels."
            )


def preprocessed(file: Path | str, image: Any, preprocessor: Preprocessor) -> torch.Tensor:
    try:
        return preprocessor.apply(image)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
