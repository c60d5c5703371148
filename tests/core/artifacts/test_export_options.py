"""`--inputs`, `--pretrained`, `aoti:max_autotune` and the second try after a lack of memory, from end to end."""

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from driving import kinds, message
from vitbench.formats.torchscript.functions import jit


@pytest.fixture(scope="module")
def with_images(shared_project):
    (images := shared_project.folder / "my images").mkdir()
    Image.new("RGB", (40, 48), "red").save(images / "red.png")
    Image.radial_gradient("L").save(images / "round.jpg")
    models = ("options.py:WrongOnFlatImages", "options.py:Starved")
    exported = shared_project("export", *models, "--format=torchscript:trace", "--device=cpu", "--inputs", images)
    assert exported.code == 0, exported.err
    return shared_project


def test_a_fault_that_only_the_users_image_shows_is_found_and_the_image_is_named(with_images):
    ran = with_images.check_parity("-k", "Flat")
    case = ran.case("/torchscript")
    assert ran.code == 1
    assert case["verdict"] == "broken"
    assert "red.png" in message(case, "wrong_output") and "round.jpg" not in message(case, "wrong_output")


@pytest.mark.parametrize("flags", [["--rounds=1", "--patience=0", "--margin=10000"], ["--parity-only"]])
def test_a_case_that_ran_out_of_memory_beside_others_is_tried_alone(with_images, flags):
    (starve := with_images.folder / "starve").touch()
    ran = with_images("run", "-k", "Starved", *flags, "--json=out.json")
    assert not starve.exists()
    assert ran.code == 0
    assert [case["verdict"] for case in ran.result["cases"]] == ["ok", "ok"]
    assert ("split_round" in kinds(ran.case("/torchscript"))) == ("--parity-only" not in flags)


@pytest.mark.thorough
def test_pretrained_weights_come_from_the_hubs_cache_into_the_file(project):
    model = timm.create_model("test_vit", depth=1)
    repository = project.folder / "hub" / f"models--{model.pretrained_cfg['hf_hub_id'].replace('/', '--')}"
    for folder in ("refs", "snapshots/0"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("0")
    save_file(model.state_dict(), repository / "snapshots/0/model.safetensors")
    offline = {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": "1"}

    flags = ("--pretrained", "--model-kwargs=depth=1", "--format=torchscript", "--device=cpu")
    assert project("export", "test_vit", *flags, **offline).code == 0
    ran = project("run", "--parity-only", "--json=out.json", **offline)
    assert [(case["verdict"], case["weights"]) for case in ran.result["cases"]] == [("ok", "pretrained")] * 2
    saved = jit("load")(project.folder / "artifacts" / ran.case("/torchscript/")["artifact"])
    assert any(torch.equal(each, model.head.weight) for each in saved.state_dict().values())


@pytest.mark.thorough
def test_max_autotune_reaches_the_compiler_and_its_package_is_right(project):
    flags = ("--format=aoti:max_autotune", "--size=32", "--device=cpu")
    assert project("export", "options.py:tells_of_autotuning", *flags).code == 0
    ran = project.check_parity()
    assert ran.code == 0
    assert ran.case("/aoti")["route"] == "max_autotune"
    assert ran.case("/aoti")["verdict"] == "ok"
    assert (project.folder / "max_autotune").read_text() == "True"
