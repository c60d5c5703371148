"""What a shipped folder says of its images, its labels and its Triton backend."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torchvision import transforms

from fake_launcher import FACTS, PROBE, ready
from vitbench.core.accuracy.worker.class_order import ClassOrder
from vitbench.core.planning.labels import read_labels
from vitbench.core.planning.specs import parse_model
from vitbench.features.ship import triton
from vitbench.features.ship.worker.serving_data import class_output_of, labels_of, preprocessing_of
from vitbench.models import hf_images
from vitbench.models.from_factory import as_built
from vitbench.records.answers import Due
from vitbench.records.case import Preprocessing
from vitbench.records.errors import UsageError
from vitbench.records.words import Precision

BICUBIC = transforms.InterpolationMode.BICUBIC
NORMALISED = [transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], [0.2])]


def steps_of(*steps, flags=None):
    built = as_built({"model": torch.nn.Identity(), "preprocess": transforms.Compose(steps)}, "make")
    return preprocessing_of(built, (torch.zeros(1, 3, 32, 32),), (32, 32), flags)


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.Resize(37, BICUBIC), transforms.CenterCrop(32), *NORMALISED],
        [transforms.Resize((32, 32)), transforms.ToTensor()],
        [transforms.ToTensor(), transforms.Resize(36), transforms.CenterCrop(32), NORMALISED[1]],
    ],
)
def test_a_preprocessing_that_pillow_repeats_is_shipped(steps):
    assert steps_of(*steps)["center_crop"] == {"height": 32, "width": 32}


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.ToTensor(), transforms.Resize((32, 32), antialias=False), NORMALISED[1]],
        [transforms.Resize(36), lambda image: image.crop((0, 0, 32, 32)), *NORMALISED],
        [transforms.Resize((32, 32)), lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), *NORMALISED],
        [transforms.Resize((32, 32)), transforms.Grayscale(3), *NORMALISED],
        [lambda image: image.crop(image.getbbox()), transforms.Resize((32, 32)), *NORMALISED],
    ],
)
def test_a_preprocessing_that_gives_other_pixels_is_not_shipped(steps):
    assert "do not describe" in steps_of(*steps)


@pytest.mark.parametrize(
    "content",
    [b"cat\nguinea pig\n", b"\xef\xbb\xbfcat \r\n guinea pig\r\n\r\n", b"cat\rguinea pig", b'["cat", "guinea pig"]\n'],
)
def test_labels_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    assert read_labels(str(tmp_path / "labels")) == ("cat", "guinea pig")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"cat\n\ndog", "name 2"),
        (b"\ncat\ndog", "name 1"),
        (json.dumps({"0": "cat"}).encode(), "no list of names"),
        (b'["cat",]', "not valid JSON"),
        ("cat".encode("utf-16"), "not UTF-8"),
    ],
)
def test_labels_that_could_be_out_of_place_are_refused(tmp_path, content, told):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(UsageError, match=told):
        read_labels(str(tmp_path / "labels"))


def test_a_validation_set_names_the_classes_only_if_it_has_them_all():
    assert ClassOrder({"dog": 1, "cat": 0}, "").names(2) == ("cat", "dog")
    assert ClassOrder({"dog": 1, "cat": 0}, "").names(3) is None
    assert ClassOrder({"0": 0, "1": 1}, "").names(2) is None


@pytest.mark.parametrize(
    ("format", "device", "told"),
    [("openvino", "cpu", "precision"), ("fx", "cpu", "no backend"), ("torchscript", "cuda", "TF32")],
)
def test_triton_is_refused_where_it_would_compute_otherwise(format, device, told):
    with pytest.raises(UsageError, match=told):
        triton.backend_for(ready(format, device=device)[1])


def test_triton_takes_a_half_precision_file_on_a_gpu():
    evidence = ready("aoti", device="cuda")[1]
    lowered = replace(evidence, case=replace(evidence.case, lowered_to=Precision.FLOAT16))
    assert triton.backend_for(lowered).file == "model.pt2"


@pytest.mark.parametrize(
    ("steps", "is_shipped"),
    [
        ([transforms.Resize(36), transforms.CenterCrop(32), *NORMALISED], True),
        ([transforms.Resize(36), transforms.CenterCrop(32), *NORMALISED, lambda pixels: pixels.flip(0)], False),
        ([transforms.ToTensor(), transforms.Resize((32, 32), antialias=False), NORMALISED[1]], False),
    ],
)
def test_one_flag_states_a_preprocessing_only_if_the_rest_is_known(steps, is_shipped):
    assert isinstance(steps_of(*steps, flags=Preprocessing(crop_pct=0.9)), dict) == is_shipped


@pytest.mark.parametrize(("side", "is_a_guess"), [(32, False), (64, True)])
def test_a_processor_at_another_size_than_its_own_is_a_guess(side, is_a_guess):
    processor = SimpleNamespace(size={"shortest_edge": 36}, do_center_crop=True, crop_size={"height": 32, "width": 32})
    assert hf_images.preprocessor(processor, (side, side)).is_a_guess == is_a_guess


def facts_with(*names):
    probe = replace(PROBE, images=1, due=(Due("float32", (1, 2), 2, 1e-5),) * len(names))
    outputs = tuple(replace(FACTS.answers.outputs[0], name=name) for name in names)
    return replace(FACTS, answers=replace(FACTS.answers, probes=(probe,), outputs=outputs))


@pytest.mark.parametrize(("names", "index"), [(["aux_logits", "logits"], 1), (["aux", "main"], None), (["main"], 0)])
def test_the_label_comes_from_an_output_only_if_that_is_known_to_be_the_one(names, index):
    assert class_output_of(as_built(torch.nn.Identity(), "make"), facts_with(*names), ["cat", "dog"]) == index


@pytest.mark.parametrize(
    ("spec", "weights", "is_named"), [("hf:a/b", None, True), ("hf:a/b", "w.pth", False), ("a.b:make", "w.pth", True)]
)
def test_a_librarys_class_names_do_not_pass_to_other_weights(spec, weights, is_named):
    built = as_built({"model": torch.nn.Identity(), "labels": ["cat", "dog"]}, "make")
    assert bool(labels_of(built, replace(parse_model(spec), weights=weights), facts_with("logits"))) == is_named
