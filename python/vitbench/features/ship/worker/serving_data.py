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

_MOST_MEAN_LEVELS = 1.5
"""Two libraries resize alike within so many of a pixel's 255 levels."""


def labels_of(built: Built, facts: ModelFacts) -> tuple[str, ...] | None:
    """Where an output has that many classes. A detector has one more, for no object."""
    names, widths = built.labels() or (), [due.shape[1:] for due in facts.answers.probes[0].due if due]
    fits = any(len(names) in own or (len(own) == 2 and own[-1] == len(names) + 1) for own in widths)
    return tuple(names) if names and fits else None


def preprocessing_of(built: Built, example: Inputs, size: Size, said: Preprocessing | None) -> dict[str, Any] | str:
    """The steps as data, or else the reason why there are none to ship.

    Following them must give what the preprocessing itself does, on a wide image and a tall one.
    """
    try:
        own = preprocessor_for(built, ImageSlot.of(example, size), said)
        if own.is_a_guess:
            return f"It would be a guess: {own.source}. {HOW_TO_STATE_IT}"
        if own.steps is None or not all(_is_followed(own, own.steps, shape, size) for shape in [(3, 4), (4, 3)]):
            return f"A resize, a crop, a mean and a std do not describe {own.source}."
    except Exception as error:  # The model may have none that can be loaded, or none for this size.
        return f"The model's preprocessing could not be tried: {first_line(error)}"
    return {**own.steps, "layout": "NCHW"}


def _is_followed(preprocessor: Preprocessor, steps: dict[str, Any], times: tuple[int, int], size: Size) -> bool:
    image = _test_image((times[0] * size[0], times[1] * size[1]))
    gap = np.abs(followed(steps, image) - np.asarray(preprocessor.apply(image))).mean((1, 2))
    return bool((gap * steps["std"] / steps["scale"]).max() <= _MOST_MEAN_LEVELS)


def followed(steps: dict[str, Any], image: Any) -> np.ndarray:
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
    """Each colour runs smoothly its own way, so a crop that is a pixel off passes and a swap does not."""
    down, across = np.meshgrid(np.linspace(0, 60, size[0]), np.linspace(0, 60, size[1]), indexing="ij")
    pixels = np.stack([20 + down, 100 + across, 250 - down - across], -1)
    return library("PIL.Image", "pillow").fromarray(pixels.astype(np.uint8))
