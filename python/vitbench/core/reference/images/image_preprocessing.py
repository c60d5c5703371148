"""Picks the preprocessing that brings the user's images into a model's form, and knows whether it is a guess."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vitbench.core.reference.images.image_slot import ImageSlot
from vitbench.models.built import Built, first_line, library
from vitbench.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessor, steps_of_a_transform
from vitbench.records.case import Preprocessing, Size, size_text
from vitbench.records.errors import UsageError

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def preprocessor_for(built: Built | None, slot: ImageSlot, flags: Preprocessing | None) -> Preprocessor:
    """Returns the model's preprocessing or a guess, overridden by the flags. `built` is None if there is no model."""
    flags, has_preprocessor = flags or Preprocessing(), built is not None and built.preprocessor is not None
    if flags.library and not has_preprocessor:
        raise UsageError("This model has no library preprocessing. Give --mean, --std and --crop-pct in its place.")
    try:
        base = _model_preprocessor(built, slot) if built and has_preprocessor else _guess_preprocessor(slot)
    except UsageError:
        if not flags.is_complete:
            raise
        base = _guess_preprocessor(slot)
    base = replace(base, is_a_guess=False) if flags.library else base
    if replace(flags, library=False) == Preprocessing():
        return base
    if slot.example.dtype == torch.uint8:
        raise UsageError(
            "The model takes whole pixels, so --mean and --std cannot apply. Give its factory a preprocess."
        )
    return _preprocessor_from_flags(flags, base, slot.size, _MODES[slot.channels])


def _preprocessor_from_flags(flags: Preprocessing, base: Preprocessor, size: Size, mode: str) -> Preprocessor:
    """Builds timm's validation transform from the flags, with `base` for what they omit. `mode` is a Pillow mode."""
    known, timm_data = base.steps or {}, library("timm.data", "timm")
    resize = known.get("resize", {"shortest_edge": min(size)})
    if known and known["scale"] != 1 / 255 and (flags.mean is None or flags.std is None):
        raise UsageError(f"{base.source.capitalize()} does not scale pixels to 0 to 1. Give both --mean and --std.")
    channels = len(mode)
    mean, std = (
        (tuple(values) * channels)[:channels] if channels == 3 or len(values) == 1 else (sum(values) / 3,) * channels
        for values in (flags.mean or known.get("mean", IMAGENET_MEAN), flags.std or known.get("std", IMAGENET_STD))
    )
    transform = timm_data.create_transform(
        input_size=(channels, *size),
        mean=mean,
        std=std,
        crop_pct=flags.crop_pct or min(size) / (min(resize.values()) + 1e-6),  # timm rounds the resized side down.
        crop_mode=flags.crop_mode or ("center" if "shortest_edge" in resize else "squash"),
        interpolation=flags.interpolation or known.get("interpolation", "bicubic"),
    )
    return Preprocessor(
        lambda image: transform(image.convert(mode)),
        "the preprocessing that the flags give" if flags.is_complete else f"the flags, and else {base.source}",
        steps_of_a_transform(transform, size),
        is_a_guess=(base.is_a_guess or base.steps is None) and not flags.is_complete,
    )


def _model_preprocessor(built: Built, slot: ImageSlot) -> Preprocessor:
    """Returns the model's preprocessor, wrapped so that a failure or a wrong shape raises a UsageError."""
    assert built.preprocessor is not None
    original, wanted = built.preprocessor(slot.size), slot.example.shape[1:]

    def apply(image: Any) -> torch.Tensor:
        try:
            pixels = torch.as_tensor(original.apply(image.convert("RGB")))
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(_cannot_preprocess(original, slot, first_line(error))) from error
        if pixels.shape != wanted:
            raise UsageError(_cannot_preprocess(original, slot, f"It gives the shape {list(pixels.shape)}."))
        return pixels

    return replace(original, apply=apply)


def _cannot_preprocess(base: Preprocessor, slot: ImageSlot, reason: str) -> str:
    return (
        f"With {base.source}, it cannot be brought to {slot.channels} channels of {size_text(slot.size)}. {reason} "
        "Give the --size that it makes, or preprocess the images yourself and give --inputs as .npy or .pt."
    )


def _guess_preprocessor(slot: ImageSlot) -> Preprocessor:
    """Guesses a preprocessing: a centre crop, then ImageNet's normalisation unless the model takes raw pixels."""
    fit, is_raw = library("PIL.ImageOps", "pillow").fit, slot.takes_raw_pixels
    mean, std = (stat if slot.channels == 3 else np.mean(stat) for stat in (IMAGENET_MEAN, IMAGENET_STD))

    def apply(image: Any) -> torch.Tensor:
        pixels = np.atleast_3d(np.asarray(fit(image.convert(_MODES[slot.channels]), slot.size[::-1]), dtype=np.float64))
        return torch.from_numpy(pixels if is_raw else (pixels / 255 - mean) / std).permute(2, 0, 1).float()

    values = "pixels of 0 to 255" if is_raw else "ImageNet's mean and std"
    return Preprocessor(apply, f"a centre crop and {values}", is_a_guess=True, is_made_up=True)
