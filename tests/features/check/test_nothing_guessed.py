"""A guess is called one and never shipped, a file says nothing of its machine, and a metric covers what it reads."""

import json
import re
import sys
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import arguments
from driving import kinds, message

TOY = ("timm:test_vit", "--model-kwargs=img_size=32", "--model-kwargs=depth=1", "--device=cpu")
QUICK = ("--parity-only", "--json=out.json")


@pytest.fixture(scope="module")
def project(shared_project):
    """With images that `WithBoxes` labels, and its files."""
    generator, model = np.random.default_rng(0), arguments.WithBoxes()
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    for number in range(240):
        pixels = np.clip(generator.integers(256, size=3) + generator.normal(0, 20, (16, 16, 3)), 0, 255).astype("uint8")
        label = int(model(torch.tensor((pixels / 255 - mean) / std).float().permute(2, 0, 1)[None])[0].argmax())
        (folder := shared_project.folder / "val" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    example = torch.zeros(1, 3, 16, 16)
    model.requires_grad_(False)
    for name, factor in ("right.pt", 1), ("boxes_off.pt", 1.01):
        traced = torch.jit.trace(lambda x, factor=factor: (model(x)[0] * 1.001, model(x)[1] * factor), example)
        traced.save(str(shared_project.folder / name))
    return shared_project


@pytest.mark.parametrize("metric", [(), ("--metric=arguments.py:is_right",)], ids=["top-1", "a metric"])
def test_an_output_that_nothing_scores_must_be_exact(project, metric):
    flags = ("--model=arguments.py:WithBoxes", "--validation=val", "--max-accuracy-drop=3", *metric, *QUICK)
    ran = project("check", "right.pt", "boxes_off.pt", *flags)
    assert ran.case("right.pt")["verdict"] == "ok", ran.out
    assert "output '1' must be exact" in message(ran.case("boxes_off.pt"), "over_budget")
    assert "which is a guess" in ran.case("right.pt")["accuracy"]["preprocessing"]


def test_a_budget_that_no_file_could_miss_checks_nothing(project):
    flags = ("--validation=val", "--max-accuracy-drop=3", "--metric=arguments.py:next_to_nothing", *QUICK)
    ran = project("check", "right.pt", "--model=arguments.py:WithBoxes", *flags)
    assert ran.code == 1
    assert "no file could lose" in message(ran.case("right.pt"), "eager_near_chance")


def test_output_picks_from_a_file_that_returns_them_all(project):
    def verdict(output):
        flags = ("--model=arguments.py:WithBoxes", f"--output={output}", "--inputs=val", "--min-cosine=0.999999")
        return project("check", "boxes_off.pt", *flags, *QUICK).case("boxes_off.pt")["verdict"]

    assert verdict(0) == "ok"
    assert verdict(1) == "broken"


@pytest.mark.parametrize(
    ("flags", "mean", "side"),
    [
        ((), None, None),
        (("--mean=0.2",), None, None),
        (("--preprocessing=library",), [0.5] * 3, 33),
        (("--mean=0.2,0.3,0.4", "--std=0.1", "--crop-pct=0.8"), [0.2, 0.3, 0.4], 40),
    ],
    ids=["nothing", "the mean alone", "the library's", "all three"],
)
def test_only_a_stated_preprocessing_is_shipped(project, tmp_path, flags, mean, side):
    assert project("export", *TOY, "--format=torchscript:trace", "--inputs=val", *flags).code == 0
    ran = project("ship", "torchscript", f"--to={tmp_path}/shipped", *QUICK)
    assert ran.code == 0, ran.out
    assert ("is a guess" in message(ran.case("torchscript"), "inputs_read")) == (mean is None)
    if mean is None:
        assert not (tmp_path / "shipped/preprocessing.json").exists()
        assert "all of --mean, --std and --crop-pct" in " ".join(ran.out.split())
    else:
        steps = json.loads((tmp_path / "shipped/preprocessing.json").read_text())
        assert steps["mean"] == mean
        assert steps["resize"] == {"shortest_edge": side}


def test_a_shipped_folder_lists_its_waivers(project, tmp_path):
    assert project("export", "arguments.py:unused", "--format=torchscript:trace", "--device=cpu").code == 0
    refused = project("ship", "torchscript", f"--to={tmp_path}/shipped", *QUICK)
    assert refused.code == 2
    assert not (tmp_path / "shipped").exists()
    shipped = project("ship", "torchscript", f"--to={tmp_path}/shipped", "--allow=unchecked:extra", *QUICK)
    assert shipped.code == 0, shipped.out
    assert "What was waived" in (tmp_path / "shipped/EVIDENCE.md").read_text()


def contents_of(file):
    if not zipfile.is_zipfile(file):
        return file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        return b"\n".join(map(archive.read, archive.namelist()))


def test_no_file_holds_a_path_or_a_source_line_of_this_machine(project):
    formats = "torchscript:script,torchscript:trace,fx:symbolic_trace,fx:export,aoti,onnx,openvino"
    flags = (f"--format={formats}", "--artifacts=clean", "--device=cpu", "--strict")
    assert project("export", "arguments.py:Patches", *flags).code == 0
    files = [*(project.folder / "clean").glob("*/*/model.*")]
    assert len(files) >= 7
    folders = "|".join(map(re.escape, [str(project.folder.parent), sys.prefix, sys.base_prefix, "/tmp/vitbench-"]))
    for file in files:
        assert not re.search(rf"{folders}|self\.embed\(images\)\.tanh".encode(), contents_of(file)), file
    ran = project("run", "--artifacts=clean", *QUICK)
    assert ran.code == 0, ran.out


def test_a_file_whose_shapes_cannot_be_read_is_not_passed(project):
    onnx = pytest.importorskip("onnx")
    torch.onnx.export(
        arguments.Patches().eval(), (torch.zeros(1, 3, 16, 16),), file := project.folder / "any.onnx", dynamo=False
    )
    graph = onnx.load(file)
    graph.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(graph, file)
    ran = project("check", "any.onnx", "--model=arguments.py:Patches", *QUICK)
    assert ran.code == 2
    assert "unchecked" in kinds(ran.case("any.onnx"))
    assert project("check", "any.onnx", "--model=arguments.py:Patches", "--dynamic=none", *QUICK).code == 0


def test_a_timm_model_is_built_for_the_sizes_that_dynamic_promises(project):
    assert project("export", *TOY, "--format=fx:export", "--dynamic=size=32:64", "--strict").code == 0
    ran = project("run", *QUICK)
    assert ran.code == 0, ran.out
    assert "dynamic_img_size=True" in message(ran.case("/fx"), "weights_chosen")
