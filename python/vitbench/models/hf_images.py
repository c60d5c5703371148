"""Adapts a Hugging Face model's own preprocessing to produce a given size."""

from typing import Any

import torch

from vitbench.models.preprocessing import Preprocessor, steps_of
from vitbench.records.case import Size, size_text
from vitbench.records.errors import UsageError

_NO_LIMIT = 1 << 20


def processor_of(transformers: Any, name: str, revision: str | None = None) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
    except OSError as error:
        raise UsageError(
            f"{name} has no preprocessor_config.json. Give --mean, --std and --crop-pct, or --inputs as .npy or .pt."
        ) from error


def preprocessor(processor: Any, size: Size) -> Preprocessor:
    sizes = _sizes(processor, size)

    def apply(image: Any) -> torch.Tensor:
        pixels = processor(image, return_tensors="pt", **sizes)["pixel_values"][0]
        top, left = (max(0, have - want) // 2 for have, want in zip(pixels.shape[-2:], size, strict=True))
        return pixels[..., top : top + size[0], left : left + size[1]]

    source, steps, usual = (
        "the model's own image processor",
        _steps(processor, sizes["size"], size),
        _size_of(processor),
    )
    if usual is None or usual == size:
        return Preprocessor(apply, source, steps)
    return Preprocessor(apply, f"{source}, scaled from its own --size {size_text(usual)}", steps, is_a_guess=True)


def _size_of(processor: Any) -> Size | None:
    """Returns the size that the processor makes of a square image. DINOv2's is not the one in its model's config."""
    sides = dict(getattr(processor, "crop_size" if getattr(processor, "do_center_crop", False) else "size", None) or {})
    height, width = (sides.get(side) or sides.get("shortest_edge") for side in ("height", "width"))
    return (height, width) if height and width else None


def _steps(processor: Any, resize: dict[str, int], size: Size) -> dict[str, Any] | None:
    normalises = getattr(processor, "do_normalize", False)
    try:
        return steps_of(
            resize.get("shortest_edge") or (resize["height"], resize["width"]),
            processor.resample,
            size,
            processor.image_mean if normalises else 0,
            processor.image_std if normalises else 1,
            processor.rescale_factor if processor.do_rescale else 1,
        )
    except (AttributeError, KeyError, RuntimeError):  # It has steps of other kinds.
        return None


def _sizes(processor: Any, size: Size) -> dict[str, Any]:
    """Returns the processor's resize and crop arguments, scaled to cover the size."""
    exact = {"height": size[0], "width": size[1]}
    resize = {key: side for key, side in dict(getattr(processor, "size", None) or {}).items() if side}
    if getattr(processor, "do_center_crop", False):
        crop = dict(processor.crop_size)
        factor = max(size[0] / crop["height"], size[1] / crop["width"])
        return {"size": {key: round(side * factor) for key, side in resize.items()}, "crop_size": exact}
    if "shortest_edge" in resize:  # CvT's and ConvNeXt's take no height and width.
        return {"size": {key: max(size) if key == "shortest_edge" else _NO_LIMIT for key in resize}}
    return {"size": exact}
