"""Finds the files of `--inputs`, and opens images as 8-bit pixels."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from vitbench.records.errors import UsageError
from vitbench.worker.models.built import library

TENSOR_SUFFIXES = (".npy", ".pt", ".pth")
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".jp2", ".j2k"),
    *(".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
)
# Floating values that all lie below this, and not all below 1, are no pixels of 0 to 255.
_LEAST_BRIGHT = 16


def find(path: Path) -> tuple[list[Path], list[str]]:
    """The files to read, and the names of what is skipped: other files, and all that is hidden."""
    if not path.is_dir():
        return [path], []
    suffixes, files, skipped, seen = _IMAGE_SUFFIXES + TENSOR_SUFFIXES, [], [], set()

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}. Check --inputs.")

    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # A link may lead back, or to a folder that was read.
            folders.clear()
            continue
        seen.add(real)
        skipped += [f"{Path(folder, name).relative_to(path)}/" for name in folders if name.startswith(".")]
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(folder, name) for name in names):
            if file.suffix.lower() in suffixes and file.is_file() and not file.name.startswith("."):
                files.append(file)
            else:
                skipped.append(str(file.relative_to(path)))
    if not files:
        raise UsageError(f"{path} holds no images. --inputs reads {', '.join(suffixes)}.")
    return sorted(files), sorted(skipped)


def open_image(file: Path) -> Any:
    """Upright, in RGBA where it has an alpha channel and else in RGB."""
    pillow = library("PIL.Image", "pillow")
    with pillow.open(file) as opened:
        sixteen_bits = opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format in ("PPM", "PNG"))
        image = library("PIL.ImageOps", "pillow").exif_transpose(opened)
    if image.mode[0] in "IF":  # Pillow would clip these to 0 and 255.
        values = np.asarray(image)
        image = pillow.fromarray((values // 256 if sixteen_bits else _as_eight_bits(values, file)).astype(np.uint8))
    return image.convert("RGBA" if "A" in image.getbands() and image.mode != "LAB" else "RGB")


def _as_eight_bits(values: np.ndarray, file: Path) -> Any:
    """Floats and 32-bit integers have no white of their own, so their range must tell it."""
    low, high = float(values.min()), float(values.max())
    floating = values.dtype.kind == "f"
    if floating and 0 <= low <= high <= 1:
        return np.rint(values * 255)
    if low >= 0 and (_LEAST_BRIGHT if floating else 0) <= high <= 255:
        return np.rint(values)
    if low >= 0 and 255 < high <= 65535:
        return values // 256
    raise UsageError(
        f"{file} holds values from {low:g} to {high:g}, which are no pixels of 0 to 1, 0 to 255 or 0 to 65535. "
        "Scale it, or give it preprocessed as .npy."
    )
