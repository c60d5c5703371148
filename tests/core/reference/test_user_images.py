"""`--inputs` on images and folders as people have them, inside a worker's own code."""

import numpy as np
import pillow_heif
import pytest
import torch
import transformers
from PIL import Image

from vitbench import models
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.images import user_inputs
from vitbench.models.built import Built
from vitbench.records.case import Reference
from vitbench.records.errors import UsageError
from vitbench.records.words import Precision, Weights
from vitbench.worker.drawing import Drawer

SIZE = (16, 24)
COLOURS = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)
GREY = COLOURS[..., 0]


def frames(batch, size):
    return (torch.randint(256, (batch, *size, 3), dtype=torch.uint8),)


def read(path, inputs=frames, batch=1):
    return user_inputs.read((str(path),), Drawer(Built(torch.nn.Identity(), Weights.OWN, inputs=inputs)), batch, SIZE)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("deep.pgm", GREY.astype(np.uint16) * 257),
        ("deep.tif", GREY.astype(np.uint16) * 257),
        ("wide.tif", GREY.astype(np.int32) * 257),
        ("unit.tiff", GREY.astype(np.float32) / 255),
        ("float.tiff", GREY.astype(np.float32)),
    ],
)
def test_an_image_of_more_than_8_bits_gives_its_8_bit_pixels(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    ((_, (pixels,)),) = read(tmp_path).probes
    assert np.array_equal(pixels[0, ..., 1], GREY)


@pytest.mark.parametrize("values", [GREY / 100, GREY - 128.0, GREY * np.nan])
def test_floats_that_are_no_pixels_are_refused(tmp_path, values):
    Image.fromarray(values.astype(np.float32)).save(tmp_path / "depth.tiff")
    with pytest.raises(UsageError, match=r"depth\.tiff holds values from"):
        read(tmp_path)


def test_a_folder_is_read_through_links_and_past_what_is_hidden_and_says_so(tmp_path):
    folder = tmp_path / ".data" / "images"
    for file in (folder / "a.JFIF", folder / ".ipynb_checkpoints" / "a.jpg", folder / "._a.jpg", tmp_path / "x/b.jpg"):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(COLOURS).save(file, "JPEG")
    (folder / "linked").symlink_to(tmp_path / "x")
    (folder / "loop").symlink_to(folder)
    (folder / "labels.csv").touch()
    given = read(folder)
    assert [label for label, _ in given.probes] == ["a.JFIF", "b.jpg"]
    (finding,) = given.findings
    assert finding.kind == "inputs_read"
    assert "Read 2 files of --inputs, and skipped 3: ._a.jpg, .ipynb_checkpoints/, labels.csv." in finding.message


NORMALISED = (COLOURS / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


@pytest.mark.parametrize("name", ["image.png", "image.npy"])
@pytest.mark.parametrize(
    ("draw", "wanted"),
    [
        (lambda b, s: frames(b, s)[0], COLOURS),
        (lambda b, s: frames(b, s)[0].permute(0, 3, 1, 2), COLOURS.transpose(2, 0, 1)),
        (lambda b, s: frames(b, s)[0].float(), COLOURS),
        (lambda b, s: frames(b, s)[0][..., :1].clone(), np.asarray(Image.fromarray(COLOURS).convert("L"))[..., None]),
        (lambda b, s: torch.randn(b, *s, 3), NORMALISED),
    ],
)
def test_an_image_takes_the_dtype_and_layout_of_the_models_argument(tmp_path, name, draw, wanted):
    Image.fromarray(COLOURS).save(tmp_path / "image.png")
    np.save(tmp_path / "image.npy", COLOURS)
    ((_, (_, images)),) = read(tmp_path / name, lambda b, s: (torch.ones(b), draw(b, s)), batch=2).probes
    example = draw(2, SIZE)
    assert images.dtype == example.dtype
    assert images.stride() == example.stride()
    assert np.allclose(images[1], wanted, atol=1e-6)


def test_images_go_past_a_mask_and_are_refused_where_no_argument_takes_them(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "image.png")
    ((_, (_, images)),) = read(tmp_path, lambda b, s: (torch.rand(b, 1, *s), *frames(b, s))).probes
    assert np.array_equal(images[0], COLOURS)
    with pytest.raises(UsageError, match="none is a batch of images"):
        read(tmp_path, lambda b, _: (torch.randn(b, 16, 8),))


@pytest.mark.parametrize("size", [(32, 32), (32, 48)])
def test_cvt_gets_images_from_its_own_processor(tmp_path, size):
    config = transformers.CvtConfig(embed_dim=[4, 4, 4], num_heads=[1, 1, 1], depth=[1, 2, 3])
    transformers.CvtForImageClassification(config).save_pretrained(tmp_path)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": max(size)})
    processor.save_pretrained(tmp_path)
    (image := Image.fromarray(COLOURS)).save(tmp_path / "image.png")
    built = models.construct(Reference(parse_model(f"hf:{tmp_path}"), "cpu", Precision.FLOAT32, 1, size))
    ((_, (pixels,)),) = user_inputs.read((str(tmp_path / "image.png"),), Drawer(built), 1, size).probes
    top = (max(size) - size[0]) // 2
    assert torch.equal(pixels, processor(image, return_tensors="pt")["pixel_values"][..., top : top + size[0], :])


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "exported.jpg", "no_suffix"])
def test_a_heic_photograph_is_read(tmp_path, name):
    flat = np.full((*SIZE, 3), (200, 40, 90), dtype=np.uint8)
    pillow_heif.from_pillow(Image.fromarray(flat)).save(tmp_path / name, quality=95)
    ((_, (pixels,)),) = read(tmp_path).probes
    assert np.abs(pixels[0].numpy().astype(int) - flat).max() < 8


def test_an_image_is_known_by_its_content_and_other_files_are_skipped(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "frame.0001", format="PNG")
    (tmp_path / "labels.csv").write_text("BMW,Paris\n")
    (tmp_path / "clip.mov").write_bytes(b"\0\0\0\x14ftypqt  ")
    assert [label for label, _ in read(tmp_path).probes] == ["frame.0001"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("cut.heic", b"\0\0\0\x18ftypheic"), ("a.NEF", b"II*\0"), ("scan", bytes(128) + b"DICM"), ("gone.jpg", None)],
)
def test_a_folder_with_an_image_that_cannot_be_read_is_refused(tmp_path, name, content):
    Image.fromarray(COLOURS).save(tmp_path / "fine.png")
    (tmp_path / name).write_bytes(content) if content else (tmp_path / name).symlink_to("nowhere")
    with pytest.raises(UsageError, match="cannot be read") as refusal:
        read(tmp_path)
    assert name in str(refusal.value)
