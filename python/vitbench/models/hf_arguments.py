"""Draws the tensors that a transformers model takes besides still images: masks, text and a video's frames."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from vitbench.records.case import Argument, Size
from vitbench.records.errors import UsageError

IMAGES = ("pixel_values", "pixel_values_videos")
TEXT = "input_ids"
_TOKENS = 16


def takes_text(arguments: Sequence[Argument]) -> bool:
    return any(argument.name == TEXT for argument in arguments)


def frames_of(config: Any) -> int | None:
    return getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", None)


def taking(module: torch.nn.Module, config: Any, arguments: Sequence[Argument]) -> Callable[[int, Size], Any] | None:
    """Makes the module take just these arguments, by position. Returns what draws them, or None for still images."""
    vision, parameters = (
        getattr(config, "vision_config", None) or config,
        [*inspect.signature(module.forward).parameters],
    )
    frames, text = frames_of(vision), getattr(config, "text_config", None) or config
    if not arguments and frames is None:
        return None
    arguments = arguments or [Argument(0, None, ())]
    names = [parameters[arg.name] if isinstance(arg.name, int) else arg.name for arg in arguments]
    if unknown := [name for name in names if name not in parameters or name not in (*IMAGES, *_DRAWN)]:
        raise UsageError(
            f"The file takes {', '.join(unknown)}, which vitbench cannot draw for a {type(module).__name__}. "
            "Give --model a factory that returns (module, inputs)."
        )
    _take_by_position(module, names)

    def drawn(name: str, argument: Argument, batch: int, size: Size) -> torch.Tensor:
        if name in IMAGES:
            return torch.randn(batch, *([frames] if frames else []), getattr(vision, "num_channels", 3), *size)
        usual = (batch, *size) if name == "pixel_mask" else (batch, min(_TOKENS, text.max_position_embeddings))
        fixed = argument.lengths if len(argument.lengths) == len(usual) else (0,) * len(usual)
        shape = [length or default for length, default in zip(fixed, usual, strict=True)]
        return _DRAWN[name](shape, text).to(getattr(torch, argument.dtype or "int64"))

    return lambda batch, size: tuple(drawn(name, arg, batch, size) for name, arg in zip(names, arguments, strict=True))


def _tokens(shape: Sequence[int], text: Any) -> torch.Tensor:
    """Draws token ids whose last is the end token, at which CLIP reads a text's meaning.

    Older checkpoints name a wrong end token, and use the highest id in its place.
    """
    last, end = text.vocab_size - 1, getattr(text, "eos_token_id", None)
    tokens = torch.randint(3, last - 1, tuple(shape))
    tokens[:, -1] = end if isinstance(end, int) and 2 < end <= last else last
    return tokens


def _mask_of_ones(shape: Sequence[int], text: Any) -> torch.Tensor:
    return torch.ones(tuple(shape))


_DRAWN = {TEXT: _tokens, "attention_mask": _mask_of_ones, "pixel_mask": _mask_of_ones}


def _take_by_position(module: torch.nn.Module, names: Sequence[str]) -> None:
    """Makes `forward` take these arguments by position. It subclasses, since a wrapper would rename every weight."""
    base = type(module)
    if list(names) == [*inspect.signature(module.forward).parameters][: len(names)]:
        return

    def forward(self: Any, *tensors: torch.Tensor, **options: Any) -> Any:
        return base.forward(self, **dict(zip(names, tensors, strict=True)), **options)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(name, kind) for name in ("self", *names)])
    module.__class__ = type(base.__name__, (base,), {"forward": forward, "__module__": base.__module__})
