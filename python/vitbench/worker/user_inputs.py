"""Reads `--inputs`: images, folders of them, `.npy` and `.pt`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vitbench.records.case import Size, size_text
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding
from vitbench.worker.drawing import Drawer, is_image
from vitbench.worker.models.built import Built, library
from vitbench.worker.models.checkpoint import read_tensor_file
from vitbench.worker.structure import Inputs, map_tensors, shapes_of, tensors_of

MOST_IMAGES = 256
_TENSOR_SUFFIXES = (".npy", ".pt", ".pth")
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Given:
    probes: list[tuple[str, Inputs]]
    """Each with its label."""
    findings: tuple[Finding, ...] = ()


def read(paths: tuple[str, ...], drawer: Drawer, batch: int, size: Size) -> Given:
    """The last batch is filled up from the first images."""
    files = [file for path in paths for file in _files(Path(path))]
    _refuse_too_many(len(files))
    probes: list[tuple[str, Inputs]] = []
    images: list[tuple[str, torch.Tensor]] = []
    for file in files:
        content = _content(file)
        if isinstance(content, list | tuple):
            probes.append((file.name, _arguments(file, content, drawer.example(batch, size))))
        else:
            images += [(file.name, image) for image in _images(file, content, drawer.built, size)]
    for start in range(0, len(images), batch):
        names, group = zip(*(images[(start + row) % len(images)] for row in range(batch)), strict=True)
        label = names[0] if len(set(names)) == 1 else f"the batch from {names[0]}"
        probes.append((label, _with_images(drawer.probe(batch, size, start), torch.stack(group))))
    return Given(probes)


def _refuse_too_many(count: int) -> None:
    if count > MOST_IMAGES:
        raise UsageError(f"--inputs holds {count} images, and the limit is {MOST_IMAGES}. A few dozen are plenty.")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    suffixes = _IMAGE_SUFFIXES + _TENSOR_SUFFIXES
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in suffixes and file.is_file())
    if not files:
        raise UsageError(f"{path} holds no images. --inputs reads {', '.join(suffixes)}.")
    return files


def _content(file: Path) -> Any:
    if file.suffix.lower() in (".pt", ".pth"):
        return read_tensor_file(str(file))
    try:
        if file.suffix.lower() == ".npy":
            return torch.from_numpy(np.load(file, allow_pickle=False))
        return library("PIL.ImageOps", "pillow").exif_transpose(library("PIL.Image", "pillow").open(file))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{file} cannot be read: {error}. --inputs takes images, .npy and .pt.") from error


def _arguments(file: Path, content: Any, example: Inputs) -> Inputs:
    inputs: Inputs = map_tensors(torch.Tensor.detach, tuple(content))
    if shapes_of(inputs) != shapes_of(example):
        raise UsageError(
            f"{file} holds arguments of the shapes {shapes_of(inputs)}, and the model takes {shapes_of(example)}. "
            "Give the --batch and --size that they were made for."
        )
    # In the example's layout and dtype, for that is what the artifacts are exported for.
    moulds = iter(tensors_of(example))
    moulded: Inputs = map_tensors(lambda tensor: torch.empty_like(next(moulds)).copy_(tensor), inputs)
    return moulded


def _images(file: Path, content: Any, built: Built, size: Size) -> Iterator[torch.Tensor]:
    preprocess = built.preprocess or _as_for_imagenet
    if isinstance(content, library("PIL.Image", "pillow").Image):
        yield preprocess(_rgb(content), size)
        return
    if not isinstance(content, torch.Tensor) or content.dim() not in (3, 4):
        held = f"shape {list(content.shape)}" if isinstance(content, torch.Tensor) else f"a {type(content).__name__}"
        raise UsageError(f"{file} holds {held}. Give [N, 3, H, W] or [3, H, W], or a tuple of the model's arguments.")
    rows = content.detach() if content.dim() == 4 else content.detach()[None]
    _refuse_too_many(len(rows))
    for row in rows:
        if row.dtype == torch.uint8 and 3 in (row.shape[0], row.shape[2]):
            pixels = row if row.shape[2] == 3 else row.permute(1, 2, 0)
            yield preprocess(library("PIL.Image", "pillow").fromarray(pixels.numpy()), size)
        elif row.is_floating_point() and tuple(row.shape) == (3, *size):
            yield row.float()
        else:
            raise UsageError(
                f"{file} holds {row.dtype} images of shape {list(row.shape)}, and the model takes {[3, *size]}. "
                "Floating "
                f"values are taken as already preprocessed, at {size_text(size)}: give --size, or uint8 pixels."
            )


def _rgb(image: Any) -> Any:
    """Pillow would clip 16-bit grey to white."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    return image.convert("RGB")


def _as_for_imagenet(image: Any, size: Size) -> torch.Tensor:
    """For a model that does not say how it wants images."""
    fitted = library("PIL.ImageOps", "pillow").fit(image, size[::-1])
    pixels = (np.asarray(fitted) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    return torch.from_numpy(pixels).permute(2, 0, 1).float()


def _with_images(drawn: Inputs, images: torch.Tensor) -> Inputs:
    """Puts them in place of the first image argument. The other arguments stay as drawn."""
    slot = next((tensor for tensor in tensors_of(drawn) if is_image(tensor) and tensor.shape == images.shape), None)
    if slot is None:
        raise UsageError(
            f"No argument has the images' shape {list(images.shape)}. Give a .pt with a tuple of the arguments."
        )
    inputs: Inputs = map_tensors(lambda tensor: images.contiguous() if tensor is slot else tensor, drawn)
    return inputs
