"""Finds the files of `--inputs`, and opens images as 8-bit pixels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitbench.models.built import library, some_of
from vitbench.records.errors import UsageError

TENSOR_SUFFIXES = (".npy", ".pt", ".pth")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".jp2", ".j2k"),
    *(".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    *(".heic", ".heif", ".hif"),
)
_UNREADABLE_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"),
    *(".jxl", ".jxr", ".exr", ".hdr", ".psd", ".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".fits"),
)
_KNOWN_BY_CONTENT = ("JPEG", "JPEG2000", "PNG", "GIF", "TIFF", "WEBP", "BMP", "PPM", "QOI", "PCX", "SGI")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Floats whose maximum lies between 1 and this are too dark to be pixels of 0 to 255.
_LEAST_BRIGHT = 16
MOST_IMAGES_LOOKED_AT = 256


def find(path: Path) -> tuple[list[Path], list[str]]:
    """Returns the files to read under a path, and the names of those skipped as hidden or as not being images."""
    if not path.is_dir():
        return [path], []
    suffixes, files, skipped, visited = IMAGE_SUFFIXES + TENSOR_SUFFIXES, [], [], set()
    unreadable: list[str] = []

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}. Check --inputs.")

    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # A link may lead back, or to a folder that was read.
            folders.clear()
            continue
        visited.add(real)
        skipped += [f"{Path(folder, name).relative_to(path)}/" for name in folders if name.startswith(".")]
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(folder, name) for name in names):
            if file.name.startswith("."):
                skipped.append(str(file.relative_to(path)))
            elif is_unreadable(file):
                unreadable.append(str(file.relative_to(path)))
            elif file.suffix.lower() in suffixes or looks_like_an_image(file):
                files.append(file)
            else:
                skipped.append(str(file.relative_to(path)))
    if unreadable:
        raise UsageError(
            f"{path} holds {len(unreadable)} image{'s' * (len(unreadable) > 1)} that cannot be read: "
            f"{some_of(sorted(unreadable))}. Convert each to PNG or JPEG, mend its link, or move it out of the folder."
        )
    if not files:
        raise UsageError(f"{path} holds no images. --inputs reads {', '.join(suffixes)}.")
    return sorted(files), sorted(skipped)


def is_unreadable(file: Path) -> bool:
    """Whether it is a broken link, or an image format of which Pillow reads nothing or only a preview."""
    if not file.is_file():
        return file.suffix.lower() in IMAGE_SUFFIXES + TENSOR_SUFFIXES + _UNREADABLE_SUFFIXES
    if file.suffix.lower() in IMAGE_SUFFIXES + TENSOR_SUFFIXES:
        return False
    return file.name.lower().endswith(_UNREADABLE_SUFFIXES) or _head(file)[128:132] == b"DICM"


def looks_like_an_image(file: Path) -> bool:
    """Whether the file's content is an image, whatever its suffix."""
    if not file.is_file():
        return False
    if _brand(file) in (*_HEIF_BRANDS, b"avif"):
        return True
    pillow = library("PIL.Image", "pillow")
    pillow.init()
    try:
        pillow.open(file, formats=[name for name in _KNOWN_BY_CONTENT if name in pillow.OPEN]).close()
    except pillow.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def _head(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(132)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}. Check --inputs.") from error


def _brand(file: Path) -> bytes | None:
    """Returns the major brand of an ISO media file such as HEIF or AVIF, or None for any other file."""
    head = _head(file)
    return head[8:12] if head[4:8] == b"ftyp" else None


def require_full_range(files: Sequence[Path]) -> None:
    """Raises if all 16-bit images are dark, as when a camera stores only 10 to 14 bits. One image alone cannot tell."""
    peaks = {}
    for file in files:
        if (peak := _peak_of_sixteen_bits(file)) is not None:
            if peak >= 1 << 14:
                return
            peaks[file] = peak
    if peaks and (most := max(peaks.values())):
        raise UsageError(
            f"{next(iter(peaks))} has 16 bits a value, and no such image of yours goes above {most:,} of 65,535. "
            f"They may hold {most.bit_length()} bits, or be very dark. "
            "Scale them to the full range, or save them with 8 bits."
        )


def _peak_of_sixteen_bits(file: Path) -> int | None:
    """Returns a 16-bit image's largest value. None for other files and unreadable ones, which are reported on use."""
    pillow = library("PIL.Image", "pillow")
    try:
        with pillow.open(file) as image:
            is_cut_to_eight = image.mode[0] not in "IF" and ";16" in str(image.tile[:1]) and image.format != "BMP"
            if image.mode[0] != "I" and not is_cut_to_eight:
                return None
            peak = int(np.asarray(image.convert("RGB") if is_cut_to_eight else image).max())
            is_eight_bits = image.mode == "I" and image.format not in ("PPM", "PNG") and peak <= 255
            return None if is_eight_bits else peak * 256 + 255 if is_cut_to_eight else peak
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError):
        return None


def open_image(file: Path) -> Any:
    """Opens an image and turns it upright, as RGBA if it has an alpha channel and otherwise as RGB."""
    pillow = library("PIL.Image", "pillow")
    if _brand(file) in _HEIF_BRANDS:  # Phones save it under other suffixes too.
        library("pillow_heif", "pillow-heif").register_heif_opener()
    with pillow.open(file) as opened:
        sixteen_bits = opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format in ("PPM", "PNG"))
        image = library("PIL.ImageOps", "pillow").exif_transpose(opened)
    if image.mode[0] in "IF":  # Pillow would clip these to 0 and 255.
        values = np.asarray(image)
        image = pillow.fromarray((values // 256 if sixteen_bits else _as_eight_bits(values, file)).astype(np.uint8))
    return image.convert("RGBA" if "A" in image.getbands() and image.mode != "LAB" else "RGB")


def _as_eight_bits(values: np.ndarray, file: Path) -> Any:
    """Scales floats or 32-bit integers to 0 to 255. They have no fixed white level, so their range decides it."""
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
