"""The preprocessing and the labels of a model, as data that a server can read."""

import contextlib
from typing import Any

import numpy as np

from vitbench.records.case import Size
from vitbench.records.manifest import ModelFacts
from vitbench.worker.models.built import Built, library

_MOST_MEAN_LEVELS = 1.5
"""Two libraries resize alike within so many of a pixel's 255 levels."""


def labels_of(built: Built, facts: ModelFacts) -> tuple[str, ...] | None:
    """Where an output has that many classes. A detector has one more, for no object."""
    names, widths = built.labels() or (), [due.shape[1:] for due in facts.answers.probes[0].due if due]
    fits = any(len(names) in own or (len(own) == 2 and own[-1] == len(names) + 1) for own in widths)
    return tuple(names) if names and fits else None


def preprocessing_of(built: Built, size: Size) -> dict[str, Any] | None:
    """Only where following the steps gives what the model's own preprocessing does, on a wide image and a tall one."""
    with contextlib.suppress(Exception):  # The model may have none that can be loaded, or none for this size.
        own = built.preprocessor(size) if built.preprocessor else None
        if own is None or own.steps is None:
            return None
        for image in map(_test_image, [(3 * size[0], 4 * size[1]), (4 * size[0], 3 * size[1])]):
            gap = np.abs(followed(own.steps, image) - np.asarray(own.apply(image))).mean((1, 2))
            if (gap * own.steps["std"] / own.steps["scale"]).max() > _MOST_MEAN_LEVELS:
                return None
        return {**own.steps, "layout": "NCHW"}
    return None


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
