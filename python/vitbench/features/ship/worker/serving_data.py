"""The preprocessing and the labels of a model, as data that a server can read."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vitbench.core.reference.images.image_files import open_image
from vitbench.core.reference.images.image_preprocessing import preprocessor_for
from vitbench.core.reference.images.image_slot import ImageSlot
from vitbench.features.ship.records import ImageArgument
from vitbench.features.ship.worker.pixels import preprocess, read_image
from vitbench.models.built import Built, first_line
from vitbench.models.preprocessing import HOW_TO_STATE_IT, Preprocessor
from vitbench.records.case import Model, Preprocessing, Size, Source
from vitbench.records.limits import MAX_PIXEL_LEVELS
from vitbench.records.manifest import ModelFacts
from vitbench.worker.probes import Probe
from vitbench.worker.structure import Inputs

_EXIF_ORIENTATION, _TURNED_RIGHT = 274, 6


def labels_of(built: Built, model: Model, facts: ModelFacts) -> tuple[str, ...] | None:
    """Returns the model's own class names, if an output has that many classes.

    A library's names belong to its own weights. Other weights may have been trained on as many other classes.
    """
    names = (
        () if model.weights and model.source in (Source.TIMM, Source.TORCHVISION, Source.HF) else built.labels() or ()
    )
    return tuple(names) if names and facts.answers.has_classes(len(names)) else None


def class_output_of(built: Built, facts: ModelFacts, labels: Sequence[str] | None) -> int | None:
    """Returns the index of a classifier's scores. An embedding has the same shape, so something else must tell."""
    answers = facts.answers
    if (index := answers.class_output) is None or (scores := answers.probes[0].due[index]) is None:
        return None
    heads = [output for output in answers.probes[0].due if output and output.shape == scores.shape]
    if len(heads) > 1 and not answers.outputs[index].is_named_logits:
        return None
    classes = len(labels) if labels else getattr(built.module, "num_classes", None)
    return index if classes == scores.shape[1] or (not labels and answers.outputs[index].is_named_logits) else None


def image_argument_of(checked: Sequence[Probe], size: Size, dtype: torch.dtype) -> ImageArgument | None:
    """Describes the model's argument, if it takes one batch of images and nothing else."""
    inputs = checked[0].inputs
    if len(inputs) != 1 or not torch.is_tensor(inputs[0]) or inputs[0].dim() not in (3, 4):
        return None
    batch = min(probe.shape[0] for probe in checked if probe.shape[1] == checked[0].shape[1])
    slot, kind = ImageSlot.of(inputs, size), dtype if inputs[0].is_floating_point() else inputs[0].dtype
    return ImageArgument(
        min(batch, slot.rows), str(kind).removeprefix("torch."), slot.channels_last, inputs[0].dim() == 4
    )


def preprocessing_of(built: Built, example: Inputs, size: Size, flags: Preprocessing | None) -> dict[str, Any] | str:
    """Returns the preprocessing steps as data, or else the reason why there are none to ship.

    Following the steps must give what the preprocessing itself does, on every kind of image file.
    """
    try:
        slot = ImageSlot.of(example, size)
        preprocessor = preprocessor_for(built, slot, flags)
        if preprocessor.is_a_guess:
            return f"It would be a guess: {preprocessor.source}. {HOW_TO_STATE_IT}"
        # Flags that leave something out take it from the model's own steps, so those must be the whole story too.
        overrides_some = flags and not flags.is_complete and flags != Preprocessing(library=True)
        bases = [preprocessor_for(built, slot, None)] if overrides_some else []
        for described in (*bases, preprocessor):
            if (steps := _steps_that_repeat(described, slot.size)) is None:
                return f"A resize, a crop, a mean and a std do not describe {described.source}. {HOW_TO_STATE_IT}"
    except Exception as error:  # The model may have none that can be loaded, or none for this size.
        return f"The model's preprocessing could not be tried: {first_line(error)}"
    return {**(steps or {}), "layout": "NHWC" if slot.channels_last else "NCHW"}


def _steps_that_repeat(preprocessor: Preprocessor, size: Size) -> dict[str, Any] | None:
    """Returns its steps if following them gives its own pixels, and otherwise None."""
    if preprocessor.steps is None:
        return None
    files = write_test_images(Path(tempfile.mkdtemp()), size)
    wanted = {file: np.asarray(preprocessor.apply(open_image(file))) for file in files}
    for offset in ("round", "floor"):  # Libraries differ in how they halve an odd margin.
        steps = {**preprocessor.steps, "crop_offset": offset}
        gaps = (pixel_gap(preprocess(read_image(file), steps), pixels, steps) for file, pixels in wanted.items())
        if max(gaps) <= MAX_PIXEL_LEVELS:
            return steps
    return None


def pixel_gap(pixels: np.ndarray, wanted: np.ndarray, steps: Mapping[str, Any]) -> float:
    """Returns the mean difference in the worst channel, in levels of an 8-bit pixel."""
    if pixels.shape != wanted.shape:
        return math.inf
    return float(
        np.nan_to_num(np.abs(pixels - wanted).mean((1, 2)) * steps["std"] / steps["scale"], nan=math.inf).max()
    )


def write_test_images(folder: Path, size: Size) -> list[Path]:
    """Draws wide, tall, small, rotated, grey, palette and transparent images, and returns their files.

    Their detail is fine enough to show another filter, or a crop that is off by one pixel.
    """
    random = np.random.default_rng(0)

    def drawn(height_factor: float, width_factor: float) -> Image.Image:
        height, width = (
            max(2, int(side * factor)) for side, factor in zip(size, (height_factor, width_factor), strict=True)
        )
        layers = (
            Image.fromarray(random.integers(32, 224, (-(-height // cell), -(-width // cell), 3), np.uint8)).resize(
                (width, height)
            )
            for cell in (1, 3, 24)
        )
        return Image.fromarray(np.mean([np.asarray(layer) for layer in layers], 0).astype(np.uint8))

    turned, transparent = Image.Exif(), drawn(1.4, 1.9)
    turned[_EXIF_ORIENTATION] = _TURNED_RIGHT
    transparent.putalpha(drawn(1.4, 1.9).convert("L"))
    images = {
        "wide.jpg": drawn(1.5, 2.71),
        "tall.png": drawn(2.87, 1.6),
        "small.png": drawn(0.6, 0.83),
        "rotated.jpg": drawn(1.3, 2.03),
        "grey.png": drawn(2.0, 2.37).convert("L"),
        "palette.png": drawn(1.77, 1.2).quantize(),
        "transparent.png": transparent,
    }
    for name, image in images.items():
        image.save(folder / name, exif=turned if name == "rotated.jpg" else Image.Exif())
    return [folder / name for name in images]
