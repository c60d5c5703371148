"""Describes a model's image preprocessing, both as a function and as data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from vitbench.records.case import Size

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_KNOWN_STEPS = {
    *("Resize", "CenterCrop", "Normalize", "ToTensor", "MaybeToTensor", "PILToTensor", "ToImage", "ToPureTensor"),
    *("ToDtype", "ConvertImageDtype", "RGB"),
}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HOW_TO_STATE_IT = (
    "To state it, give `export` or `check` all of --mean, --std and --crop-pct, or `--preprocessing library`. "
    "A factory can return its preprocess."
)


@dataclass(frozen=True)
class Preprocessor:
    apply: Callable[[Any], torch.Tensor]
    """Converts a Pillow RGB image to a [C, H, W] tensor."""
    source: str
    """Where it comes from, as in "timm's own preprocessing"."""
    steps: dict[str, Any] | None = None
    """Its steps, as data that a server can read. None if they are unknown."""
    is_a_guess: bool = False
    """True if nothing confirms that the model was trained with it."""
    is_made_up: bool = False
    """True if it is vitbench's fallback, and neither the user's nor a library's."""

    @property
    def in_words(self) -> str:
        return self._steps_in_words + (f", which is a guess. {HOW_TO_STATE_IT.rstrip('.')}" if self.is_a_guess else "")

    @property
    def _steps_in_words(self) -> str:
        if self.steps is None:
            return self.source
        mean, std = (", ".join(f"{value:.3g}" for value in self.steps[key]) for key in ("mean", "std"))
        return f"{self.source} (mean {mean}; std {std})"


def steps_of(
    resize: int | Size, interpolation: Any, crop: Size, mean: Any, std: Any, scale: float = 1 / 255
) -> dict[str, Any]:
    """Describes the steps as data: resize, crop the centre, multiply by `scale`, subtract `mean` and divide by `std`.

    A single number for `resize` applies to the shorter side.
    """
    kind = getattr(interpolation, "value", interpolation)
    return {
        "color": "RGB",
        "resize": {"shortest_edge": resize} if isinstance(resize, int) else {"height": resize[0], "width": resize[1]},
        "interpolation": _INTERPOLATIONS.get(kind, str(kind)),
        "center_crop": {"height": crop[0], "width": crop[1]},
        "scale": scale,
        "mean": _per_rgb_channel(mean),
        "std": _per_rgb_channel(std),
    }


def _per_rgb_channel(values: Any) -> list[float]:
    return [round(value, 7) for value in torch.as_tensor(values, dtype=torch.float64).expand(3).tolist()]


def steps_of_a_transform(transform: Any, size: Size) -> dict[str, Any] | None:
    """Returns the steps of a torchvision Compose, or None if it has no Resize or has a step of another kind.

    Such a step may act only on some images, as trimming a border does, so no trial could show that it is harmless.
    """
    parts = {type(step).__name__: step for step in getattr(transform, "transforms", ())}
    mean, std = (parts["Normalize"].mean, parts["Normalize"].std) if "Normalize" in parts else ([0], [1])
    if "Resize" not in parts or parts.keys() - _KNOWN_STEPS or len(mean) not in (1, 3):
        return None
    sides = torch.as_tensor(parts["Resize"].size).flatten().tolist()
    return steps_of(
        sides[0] if len(sides) == 1 else (sides[0], sides[1]), parts["Resize"].interpolation, size, mean, std
    )
