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


def preprocessor_for(built: Built | None, slot: ImageSlot, said: Preprocessing | None) -> Preprocessor:
    """`said` is what the flags say. `built` is None where there is no model."""
    said, has_its_own = said or Preprocessing(), built is not None and built.preprocessor is not None
    if said.library and not has_its_own:
        raise UsageError("This model has no library preprocessing. Give --mean, --std and --crop-pct in its place.")
    try:
        base = _the_models(built, slot) if built and has_its_own else _guessed(slot)
    except UsageError:
        if not said.is_complete:
            raise
        base = _guessed(slot)
    base = replace(base, is_a_guess=False) if said.library else base
    if replace(said, library=False) == Preprocessing():
        return base
    if slot.example.dtype == torch.uint8:
        raise UsageError(
            "The model takes whole pixels, so --mean and --std cannot apply. Give its factory a preprocess."
        )
    return _as_the_flags_say(said, base, slot.size, _MODES[slot.channels])


def _as_the_flags_say(said: Preprocessing, base: Preprocessor, size: Size, mode: str) -> Preprocessor:
    """timm's transform for validation. Where the flags are silent it follows `base`. `mode` is Pillow's."""
    known, timm_data = base.steps or {}, library("timm.data", "timm")
    resize = known.get("resize", {"shortest_edge": min(size)})
    if known and known["scale"] != 1 / 255 and (said.mean is None or said.std is None):
        raise UsageError(f"{base.source.capitalize()} does not scale pixels to 0 to 1. Give both --mean and --std.")
    channels = len(mode)
    mean, std = (
        (tuple(values) * channels)[:channels] if channels == 3 or len(values) == 1 else (sum(values) / 3,) * channels
        for values in (said.mean or known.get("mean", IMAGENET_MEAN), said.std or known.get("std", IMAGENET_STD))
    )
    transform = timm_data.create_transform(
        input_size=(channels, *size),
        mean=mean,
        std=std,
        crop_pct=said.crop_pct or min(size) / (min(resize.values()) + 1e-6),  # timm rounds the resized side down.
        crop_mode=said.crop_mode or ("center" if "shortest_edge" in resize else "squash"),
        interpolation=said.interpolation or known.get("interpolation", "bicubic"),
    )
    return Preprocessor(
        lambda image: transform(image.convert(mode)),
        "the preprocessing that the flags give" if said.is_complete else f"the flags, and else {base.source}",
        steps_of_a_transform(transform, size),
        is_a_guess=base.is_a_guess and not said.is_complete,
    )


def _the_models(built: Built, slot: ImageSlot) -> Preprocessor:
    """The model's own, with its errors and its shapes checked."""
    assert built.preprocessor is not None
    own, wanted = built.preprocessor(slot.size), slot.example.shape[1:]

    def apply(image: Any) -> torch.Tensor:
        try:
            pixels = torch.as_tensor(own.apply(image.convert("RGB")))
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(_cannot_preprocess(own, slot, first_line(error))) from error
        if pixels.shape != wanted:
            raise UsageError(_cannot_preprocess(own, slot, f"It gives the shape {list(pixels.shape)}."))
        return pixels

    return replace(own, apply=apply)


def _cannot_preprocess(own: Preprocessor, slot: ImageSlot, reason: str) -> str:
    return (
        f"With {own.source}, it cannot be brought to {slot.channels} channels of {size_text(slot.size)}. {reason} "
        "Give the --size that it makes, or preprocess the images yourself and give --inputs as .npy or .pt."
    )


def _guessed(slot: ImageSlot) -> Preprocessor:
    """Raw pixels where the model draws those, and else ImageNet's."""
    fit, is_raw = library("PIL.ImageOps", "pillow").fit, slot.takes_raw_pixels
    mean, std = (each if slot.channels == 3 else np.mean(each) for each in (IMAGENET_MEAN, IMAGENET_STD))

    def apply(image: Any) -> torch.Tensor:
        pixels = np.atleast_3d(np.asarray(fit(image.convert(_MODES[slot.channels]), slot.size[::-1]), dtype=np.float64))
        return torch.from_numpy(pixels if is_raw else (pixels / 255 - mean) / std).permute(2, 0, 1).float()

    values = "pixels of 0 to 255" if is_raw else "ImageNet's mean and std"
    return Preprocessor(apply, f"a centre crop and {values}", is_a_guess=True, is_made_up=True)
