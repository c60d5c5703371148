"""Weights, checkpoints, inputs and Hugging Face folders, inside a worker's own code."""

import argparse
import copy
import dataclasses

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

from vitbench import models
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.images import user_inputs
from vitbench.models import checkpoint
from vitbench.models.built import Built
from vitbench.models.seeded import seed_weights
from vitbench.records.case import Reference
from vitbench.records.errors import UsageError
from vitbench.records.words import Precision, Weights
from vitbench.worker.drawing import Drawer

TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = {**TOWER, "image_size": 32, "patch_size": 16}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def small(**kwargs):
    return timm.create_model("vit_tiny_patch16_224", img_size=32, **{"depth": 1, **kwargs}).eval()


def construct(spec, size=None):
    return models.construct(Reference(parse_model(str(spec)), "cpu", Precision.FLOAT32, 1, size))


def load(module, file):
    checkpoint.load(Built(module, Weights.SEEDED), dataclasses.replace(parse_model("test_vit"), weights=str(file)))


def test_seeded_weights_depend_on_names_alone():
    one, other = small(), small(depth=2)
    for model in (one, other):
        seed_weights(model, (IMAGES,))
    assert all(torch.equal(value, other.state_dict()[name]) for name, value in one.state_dict().items())


def test_under_seeded_weights_a_block_matters_despite_layer_scale_and_a_zero_head():
    model = small(init_values=1e-6)
    torch.nn.init.zeros_(model.head.weight)
    seed_weights(model, (IMAGES,))
    without = copy.deepcopy(model)
    without.blocks = torch.nn.Identity()
    assert (model(IMAGES) - without(IMAGES)).norm() > 0.05 * model(IMAGES).norm()


@pytest.mark.parametrize("name", ["levit_128s", "repvit_m0_9"])
def test_a_seeded_batch_norm_hybrid_answers_to_its_input_and_does_not_blow_up_rounding(name):
    model = timm.create_model(name).eval()
    drawer = Drawer(Built(model, Weights.SEEDED))
    seed_weights(model, drawer.example(1, (224, 224)))
    images = torch.cat([drawer.probe(1, (224, 224), index)[0] for index in range(16)])
    with torch.no_grad():
        answers, rounded = model(images), model(images.bfloat16().float())
    assert answers.diff(dim=0).std() / answers.std() > 8 * Precision.BFLOAT16.floor
    assert (rounded - answers).std(dim=1).max() / answers.std() < Precision.BFLOAT16.floor


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("plain.pth", lambda weights: weights),
        ("Model.SafeTensors", lambda weights: weights),
        ("ddp.pth", lambda weights: {"state_dict": {f"module.{key}": value for key, value in weights.items()}}),
        ("compiled.pt", lambda weights: {f"_orig_mod.module.{key}": value for key, value in weights.items()}),
        ("deit.pth", lambda weights: {"model": weights, "args": argparse.Namespace(lr=1), "best": np.float64(0.7)}),
    ],
)
def test_a_checkpoint_loads_as_trainers_save_it_with_its_own_classes(tmp_path, name, wrap):
    trained, fresh = small(num_classes=7), small()
    save = safetensors.torch.save_file if "Safe" in name else torch.save
    save(wrap(trained.state_dict()), str(tmp_path / name))
    load(fresh, tmp_path / name)
    assert torch.equal(fresh(IMAGES), trained(IMAGES))


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (lambda: small(depth=2).state_dict(), "not in the model: blocks.1.norm1.weight"),
        (lambda: small(final_norm=False).state_dict(), "missing from the file: norm.weight, norm.bias"),
        (lambda: small(patch_size=8).state_dict(), r"pos_embed \(\[1, 17, 192\] in the file, \[1, 5, 192\]"),
        (lambda: {"epoch": 3}, "keys epoch, and no weights"),
        (small, "would run code"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(tmp_path, stored, words):
    torch.save(stored(), tmp_path / "weights.pth")
    with pytest.raises(UsageError, match=words):
        load(small(), tmp_path / "weights.pth")


@pytest.fixture(scope="module")
def drawer():
    return Drawer(construct("vit_tiny_patch16_224", (32, 32)))


def test_an_image_gives_the_same_probe_however_it_was_saved(tmp_path, drawer):
    grey = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    grey.save(tmp_path / "a grey.PNG")
    grey.convert("RGBA").save(tmp_path / "b.png")
    grey.rotate(90, expand=True).save(tmp_path / "c.png", exif=turned)
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 256).save(tmp_path / "d.png")
    np.save(tmp_path / "e.npy", np.asarray(grey.convert("RGB")))
    (tmp_path / "notes.txt").write_text("not an image")
    config = timm.data.resolve_model_data_config(drawer.built.module)
    wanted = timm.data.create_transform(**{**config, "input_size": (3, 32, 32)})(grey.convert("RGB"))
    probes = user_inputs.read((str(tmp_path),), drawer, 1, (32, 32)).probes
    assert [torch.equal(images[0], wanted) for _, (images,) in probes] == [True] * 5


def test_tensors_are_taken_as_they_are_and_the_last_batch_is_filled(tmp_path, drawer):
    torch.save(IMAGES, tmp_path / "images.pt")
    ((_, (images,)),) = user_inputs.read((str(tmp_path / "images.pt"),), drawer, 3, (32, 32)).probes
    assert torch.equal(images, IMAGES[[0, 1, 0]])
    with pytest.raises(UsageError, match="give --size"):
        user_inputs.read((str(tmp_path / "images.pt"),), drawer, 1, (64, 64))


@pytest.mark.parametrize(
    ("make", "built"),
    [
        (lambda t: t.ViTForImageClassification(t.ViTConfig(**VISION)), "ViTForImageClassification"),
        (lambda t: t.ViTModel(t.ViTConfig(**VISION), add_pooling_layer=False), "ViTModel"),
        (lambda t: t.Dinov2Model(t.Dinov2Config(**VISION)), "Dinov2Model"),
        (lambda t: t.CLIPModel(t.CLIPConfig(text_config=TOWER, vision_config=VISION)), "CLIPVisionModel"),
        (lambda t: t.SiglipModel(t.SiglipConfig(text_config=TOWER, vision_config=VISION)), "SiglipVisionModel"),
    ],
)
def test_a_hugging_face_folder_gives_its_vision_part_with_its_weights(tmp_path, make, built):
    saved = make(transformers).eval()
    saved.save_pretrained(tmp_path)
    loaded = construct(f"hf:{tmp_path}")
    assert type(loaded.module).__name__ == built
    assert loaded.own_size == (32, 32)
    assert torch.allclose(loaded.module(IMAGES)[0], getattr(saved, "vision_model", saved)(IMAGES)[0], atol=1e-5)


def test_weights_that_a_hugging_face_checkpoint_lacks_are_an_error(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("ViTModel", "ViTForImageClassification"))
    with pytest.raises(UsageError, match=r"lacks 2 weights.*classifier\.bias"):
        construct(f"hf:{tmp_path}")
