"""A trained ViT goes from its checkpoint to a shipped int8 file, under a budget in points of accuracy."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image

import digits
from driving import kinds, message

MODEL = ("--weights=digits.pth", "--device=cpu", "--batch=8")


@pytest.fixture(scope="module")
def trained(shared_project):
    torch.set_num_threads(1)
    return digits.train(shared_project.folder)


def counted(model, files):
    """In plain torch, in the same batches."""
    images = torch.stack([digits.PREPROCESS(Image.open(file)) for file in files])
    filled = torch.cat([images, images[len(images) // 32 * 32 :].repeat(8, 1, 1, 1)[: -len(images) % 8]])
    with torch.no_grad():
        tops = torch.cat([model(batch).argmax(1) for batch in filled.split(8)])
    return [digits.NAMES[top] == file.parent.name for top, file in zip(tops, files, strict=False)]


@pytest.fixture(scope="module")
def shipped(shared_project, trained):
    budget = ("--validation=validation", "--max-accuracy-drop=2")
    exported = shared_project("export", "digits.py:make", *MODEL, "--format=onnx:int8", *budget)
    assert exported.code == 0, exported.out + exported.err
    return shared_project("ship", "onnx:int8", "--to=shipped", "--parity-only", "--json=out.json", "--html=page.html")


def test_its_figures_agree_with_a_count_in_plain_torch(shared_project, trained, shipped):
    folder = shared_project.folder
    assert shipped.code == 0, shipped.out + shipped.err
    files, found = sorted(folder.glob("validation/*/*.png")), shipped.case("onnx:int8")["accuracy"]
    loaded = runpy.run_path(str(folder / "shipped/load.py"))["load"]()

    assert found["images"] == len(files) == 899
    assert found["eager"] == sum(counted(trained, files)) / 899 > 0.8
    assert found["file"] == sum(counted(loaded, files)) / 899
    assert found["drop_interval"][0] < found["eager"] - found["file"] < found["drop_interval"][1] < 0.02
    for text in (shipped.out, (folder / "shipped/EVIDENCE.md").read_text(), (folder / "page.html").read_text()):
        assert f"{found['file']:.2%}" in text
        assert "s preprocess (mean 0.3" in text


def test_the_folder_has_the_preprocessing_and_the_labels_and_no_image_name(shared_project, shipped):
    folder = shared_project.folder / "shipped"

    assert json.loads((folder / "labels.json").read_text()) == digits.NAMES
    assert json.loads((folder / "preprocessing.json").read_text())["mean"] == [0.3] * 3
    assert [file.name for file in folder.iterdir() if file.is_file() and b"scan-" in file.read_bytes()] == []


def test_a_metric_and_a_csv_give_the_same_and_too_few_images_do_not_pass(shared_project, shipped):
    folder = shared_project.folder
    files = sorted(Path(file.relative_to(folder)) for file in folder.glob("validation/*/*.png"))[::15]
    (folder / "some.csv").write_text("path\n" + "".join(f"{file}\n" for file in files))
    flags = ("--validation=some.csv", "--metric=digits.py:is_right", "--max-accuracy-drop=4", "--parity-only")

    ran = shared_project("check", "shipped/model.onnx", "--model=digits.py:make", *MODEL, *flags, "--json=out.json")

    case = ran.case("model.onnx")
    assert ran.code == 1
    assert case["verdict"] == "unverifiable"
    assert case["accuracy"]["images"] == 60
    assert "images would settle it" in message(case, "too_few_images")
    assert case["accuracy"]["eager"] > 0.8


def test_classes_in_another_order_are_contradicted_and_do_not_pass(shared_project, trained):
    flags = ("--format=torchscript", "--validation=validation", "--artifacts=unordered")
    shared_project("export", "digits.py:without_its_labels", *MODEL, *flags)

    ran = shared_project.check_parity(flags[-1])

    assert ran.code == 1
    assert ran.case("torchscript")["verdict"] == "unverifiable"
    assert "class_order" in kinds(ran.case("torchscript"))
    assert "in sorted order" in ran.out
