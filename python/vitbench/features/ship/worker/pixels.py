"""Turns an image file into a model's input. `predict.py` holds this source, so it needs only Pillow and numpy."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps


def read_image(file: Any) -> Image.Image:
    """Opens a path, a binary stream or an image of Pillow's, upright and as RGB."""
    try:
        image = ImageOps.exif_transpose(file if isinstance(file, Image.Image) else Image.open(file))
    except FileNotFoundError:
        raise ValueError("There is no such file. Check its name.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"It cannot be read as an image ({error}). Give a whole JPEG, PNG or WebP file.") from None
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("It holds 32-bit values, which have no fixed white level. Save it with 8 or 16 bits.")
    return image.convert("RGB")


def preprocess(image: Image.Image, steps: dict[str, Any]) -> np.ndarray:
    """Resizes an RGB image, crops its centre and normalises it. The result is [channels, height, width]."""
    resize, crop = steps["resize"], steps["center_crop"]
    if "shortest_edge" in resize:
        width, height = (int(resize["shortest_edge"] * side / min(image.size)) for side in image.size)
    else:
        width, height = resize["width"], resize["height"]
    image = image.resize((width, height), Image.Resampling[steps["interpolation"].upper()])
    rounded = round if steps["crop_offset"] == "round" else int
    left, top = rounded((width - crop["width"]) / 2), rounded((height - crop["height"]) / 2)
    pixels = np.asarray(image.crop((left, top, left + crop["width"], top + crop["height"])), np.float64)
    return np.asarray((pixels * steps["scale"] - steps["mean"]) / steps["std"], np.float32).transpose(2, 0, 1)
