"""OpenVINO's files: ours, and those that its own converter makes."""

import dataclasses

import nncf
import numpy as np
import openvino
import pytest
import torch

import tiny
from driving import kinds
from vitbench.formats.openvino import contents, worker
from vitbench.formats.recognition import recognise
from vitbench.records.user_file import DEFAULT_CALLING

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """As OpenVINO's documentation says to."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("openvino"), tiny.vit().eval()
    torch.save(model.state_dict(), folder / "weights.pth")

    def graph():
        return openvino.convert_model(model, example_input=IMAGES, input=[-1, 3, 32, 32])

    openvino.save_model(graph(), folder / "default.xml")
    openvino.save_model(graph(), folder / "exact.xml", compress_to_fp16=False)
    packed = nncf.compress_weights(graph(), mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(packed, folder / "packed.xml", compress_to_fp16=False)
    with model.head.register_forward_hook(lambda layer, given, result: result * (result.shape[0] - 1)):
        openvino.save_model(graph(), folder / "fixed.xml")  # With narrow weights, and right only at batch 2.
    model.blocks[1].mlp.fc1.register_forward_hook(lambda layer, given, result: 1.05 * result)
    openvino.save_model(graph(), folder / "wrong.xml", compress_to_fp16=False)
    return folder


def facts_of(file):
    return worker.inspect(str(file), recognise(str(file)).facts)


def test_a_file_tells_its_shapes_and_whether_its_weights_are_narrow(converted):
    exact = facts_of(converted / "exact.xml")

    assert exact.precision == "float32"
    assert exact.batch is None
    assert exact.size == (32, 32)
    assert exact.companions == ("exact.bin",)
    assert exact.lossy is None
    assert facts_of(converted / "default.xml").lossy == "float16 weights"
    assert facts_of(converted / "packed.xml").lossy == "int8 weights"


def test_what_its_defaults_give_is_measured_where_they_differ(converted):
    seen = contents.elsewhere(str(converted / "packed.xml"), DEFAULT_CALLING, [(IMAGES,)]).by_default
    by_default = openvino.compile_model(converted / "packed.xml", "CPU")(IMAGES.numpy())[0]
    as_checked = worker.load(str(converted / "packed.xml"), "cpu", DEFAULT_CALLING)(IMAGES).numpy()

    assert "DYNAMIC_QUANTIZATION_GROUP_SIZE=0" in seen.settings
    assert seen.error == pytest.approx(np.linalg.norm(by_default - as_checked) / np.linalg.norm(as_checked), abs=1e-5)


def test_check_tells_the_right_the_wrong_and_the_lossy_and_explain_names_the_module(converted, project):
    model = ("--model=tiny.py:vit", f"--weights={converted}/weights.pth", "--parity-only", "--json=out.json")
    files = (converted / f"{name}.xml" for name in ("exact", "wrong", "default", "fixed"))
    ran = project("check", *files, *model, "--batch=2")

    assert [case["verdict"] for case in ran.result["cases"][1:]] == ["ok", "broken", None, "broken"], ran.out
    assert "batch from 1 to" in ran.case("exact.xml")["covers"][1]
    assert "float16 weights" in ran.out

    explained = project("explain", converted / "wrong.xml", *model, "--dynamic=none").result
    assert explained["first_difference"] == "blocks.1.mlp.fc1"
    assert "blocks.1.mlp.fc1" in explained["first_node"]


def test_its_routes_serve_a_range_under_load_and_ship_with_the_telemetry_off(project):
    generator = np.random.default_rng(0)
    np.save(
        project.folder / "images.npy", generator.normal(size=(16, 3, 32, 32)) + generator.choice([-1, 1], (16, 3, 1, 1))
    )
    flags = ("--format=openvino,openvino:int8", "--inputs=images.npy", "--min-cosine=0.8", "--device=cpu")
    project("export", "tiny.py:vit", *flags, "--dynamic=batch=1:3", "--batch=2")

    ran = project.check_parity("--callers=2", "--soak=0.2", "--fail-on=race")
    plain, lossy = ran.case("/openvino/"), ran.case("openvino:int8")
    assert plain["verdict"] == "ok", ran.out
    assert plain["route"] == "export", ran.out
    assert lossy["verdict"] == "ok", ran.out
    assert "lossy" in kinds(lossy) - kinds(plain)
    assert lossy["images_chosen_on"] == 8
    assert lossy["parity"]["loss"]["images"] == 8

    core = openvino.Core()
    operators = core.read_model(project.folder / "artifacts" / lossy["artifact"]).get_ops()
    weights = [each.data for each in operators if each.get_type_name() == "Constant" and each.data.dtype == np.int8]
    assert 60 <= max(abs(each.astype(int)).max() for each in weights) <= 64  # More can saturate without VNNI.

    assert project("ship", "/openvino/", "--to=shipped", "--parity-only").code == 0
    script = (project.folder / "shipped/load.py").read_text()
    assert script.index("setdefault('OPENVINO_TELEMETRY_OPTOUT', '1')") < script.index("import openvino")
    assert [dataclasses.astuple(each)[0] for each in facts_of(project.folder / "shipped/model.xml").inputs] == [("x",)]
