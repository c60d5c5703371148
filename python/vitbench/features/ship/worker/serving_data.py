"""The preprocessing and the labels of a model, as data that a server can read."""

from typing import Any

import numpy as np

from vitbench.core.reference.images.image_preprocessing import preprocessor_for
from vitbench.core.reference.images.image_slot import ImageSlot
from vitbench.models.built import Built, first_line, library
from vitbench.models.preprocessing import HOW_TO_STATE_IT, Preprocessor
from vitbench.records.case import Preprocessing, Size
from vitbench.records.manifest import ModelFacts
from vitbench.worker.structure import Inputs

_MAX_MEAN_LEVELS = 1.5
"""Two libraries' resizes agree, on average, within this many of a pixel's 255 levels."""


def labels_of(built: Built, facts: ModelFacts) -> tuple[str, ...] | None:
    """Returns the class names if an output has that many classes. A detector's output has one more, for no object."""
    names, shapes = built.labels() or (), [output.shape[1:] for output in facts.answers.probes[0].due if output]
    fits = any(len(names) in shape or (len(shape) == 2 and shape[-1] == len(names) + 1) for shape in shapes)
    return tuple(names) if names and fits else None


def preprocessing_of(built: Built, example: Inputs, size: Size, flags: Preprocessing | None) -> dict[str, Any] | str:
    """Returns the preprocessing steps as data, or else the reason why there are none to ship.

    Following the steps must give what the preprocessing itself does, on a wide image and a tall one.
    """
    try:
        prep = preprocessor_for(built, ImageSlot.of(example, size), flags)
        if prep.is_a_guess:
            return f"It would be a guess: {prep.source}. {HOW_TO_STATE_IT}"
        if prep.steps is None or not all(_steps_match(prep, prep.steps, shape, size) for shape in [(3, 4), (4, 3)]):
            return f"A resize, a crop, a mean and a std do not describe {prep.source}."
    except Exception as error:  # The model may have none that can be loaded, or none for this size.
        return f"The model's preprocessing could not be tried: {first_line(error)}"
    return {**prep.steps, "layout": "NCHW"}


def _steps_match(preprocessor: Preprocessor, steps: dict[str, Any], factors: tuple[int, int], size: Size) -> bool:
    """Returns whether `steps` reproduce the preprocessor on a test image of `factors` times `size`."""
    image = _test_image((factors[0] * size[0], factors[1] * size[1]))
    gap = np.abs(followed(steps, image) - np.asarray(preprocessor.apply(image))).mean((1, 2))
    return bool((gap * steps["std"] / steps["scale"]).max() <= _MAX_MEAN_LEVELS)


def followed(steps: dict[str, Any], image: Any) -> np.ndarray:
    """Applies the resize, centre crop and normalisation in `steps` to a PIL image, and returns a CHW array."""
    resize, crop, pillow = steps["resize"], steps["center_crop"], library("PIL.Image", "pillow")
    if "shortest_edge" in resize:
        sides = tuple(int(side * resize["shortest_edge"] / min(image.size)) for side in image.size)
    else:
        sides = resize["width"], resize["height"]
    pixels = np.asarray(image.resize(sides, pillow.Resampling[steps["interpolation"].upper()]), np.float64)
    top, left = (sides[1] - crop["height"]) // 2, (sides[0] - crop["width"]) // 2
    pixels = pixels[top : top + crop["height"], left : left + crop["width"]]
    return np.asarray((pixels * steps["scale"] - steps["mean"]) / steps["std"]).transpose(2, 0, 1)


def _test_image(size: Size) -> Any:
    """Returns an image with another gradient in each channel: a crop one pixel off passes, and a swap does not."""
    down, across = np.meshgrid(np.linspace(0, 60, size[0]), np.linspace(0, 60, size[1]), indexing="ij")
    pixels = np.stack([20 + down, 100 + across, 250 - down - across], -1)
    return library("PIL.Image", "pillow").fromarray(pixels.astype(np.uint8))
