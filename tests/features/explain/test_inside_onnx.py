"""What vitbench sees inside ONNX files: the first node that differs, overflows, and the layers that int8 hurts."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tiny
from driving import message
from vitbench.formats.onnx import contents, worker
from vitbench.formats.onnx.graph import modules_around
from vitbench.records.case import Budget
from vitbench.records.user_file import DEFAULT_CALLING
from vitbench.worker.exportable import Calibration, Exportable
from vitbench.worker.inside.graphs import added_errors

IMAGES = torch.randn(8, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def model():
    torch.manual_seed(0)
    return tiny.vit().eval().requires_grad_(False)


def with_an_outlier():
    """One channel that enters one layer is huge, and its weights are small, as in trained ViTs."""
    vit = model()
    vit.blocks[1].norm2.weight[0] *= 300
    vit.blocks[1].mlp.fc1.weight[:, 0] /= 300
    return vit


@pytest.mark.parametrize(
    ("name", "modules"),
    [
        ("/blocks/blocks.0/attn/qkv/MatMul", ("blocks", "blocks.0", "blocks.0.attn", "blocks.0.attn.qkv")),
        ("/encoder/layer.3/output/Add", ("encoder", "encoder.layer.3", "encoder.layer.3.output")),
        ("/Concat", ()),
        ("fused_7", ()),
    ],
)
def test_the_older_exporters_names_give_the_modules(name, modules):
    assert modules_around(onnx.helper.make_node("Add", [], [], name)) == modules


def test_explain_names_the_module_and_the_node_after_either_exporter_and_the_optimiser(project):
    torch.save((vit := model()).state_dict(), project.folder / "weights.pth")
    vit.blocks[1].mlp.fc1.weight[3] *= 1.1
    torch.onnx.export(vit, (IMAGES[0],), project.folder / "older.onnx", dynamo=False)
    torch.onnx.export(vit, (IMAGES[0],), project.folder / "newer.onnx", dynamo=True, external_data=False)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(project.folder / "optimised.onnx")
    onnxruntime.InferenceSession(project.folder / "newer.onnx", options)

    for name in ("older", "optimised"):
        flags = ("--model=tiny.py:vit", "--weights=weights.pth", "--parity-only", "--json=out.json")
        explained = project("explain", f"{name}.onnx", *flags).result
        assert explained["first_difference"] == "blocks.1.mlp.fc1", explained["summary"]
        assert explained["first_node"] in explained["summary"]


class Squaring(torch.nn.Module):
    def __init__(self, scale, masks=False):
        super().__init__()
        self.scale, self.masks = scale, masks

    def forward(self, x):
        if self.masks:
            return (100 * x - 65504 * (x < 0).to(x.dtype)).softmax(-1)
        return (x * self.scale).pow(2).mean(-1).sqrt() / self.scale


@pytest.mark.parametrize(
    ("layer", "overflows"), [(Squaring(300), True), (Squaring(3), False), (Squaring(1, True), False)]
)
def test_an_overflow_counts_where_it_spoils_the_answer(tmp_path, layer, overflows):
    whole = torch.nn.Sequential(torch.nn.Identity(), layer).eval()
    torch.onnx.export(whole, (IMAGES[0].half(),), file := tmp_path / "half.onnx", dynamo=False)

    found = contents.elsewhere(str(file), DEFAULT_CALLING, [(0 * IMAGES[0].half(),), (IMAGES[0].half(),)]).overflow

    assert (found and (found.module, found.probe, found.node[-5:])) == (("1", 1, "(Pow)") if overflows else None)


def test_a_float16_file_that_only_a_cpu_gets_right_is_broken(project):
    (project.folder / "rms.py").write_text(
        "import torch\nclass Norm(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        wide = 300 * (x if torch.jit.is_tracing() else x.float())\n"
        "        return (wide / (wide.pow(2).mean(-1, keepdim=True) + 1).sqrt()).to(x.dtype)\n"
        "def make():\n    return torch.nn.Sequential(Norm())\n"
        "def save(model, example, folder):\n"
        "    torch.onnx.export(model, example, folder / 'm.onnx', dynamo=False)\n    return 'm.onnx'\n"
    )
    project("export", "rms.py:make", "--format=rms.py:save", "--precision=float16", "--size=16", "--device=cpu")

    ran = project("explain", "save", "--parity-only", "--json=out.json")

    assert ran.code == 1
    assert ran.result["first_difference"] == "0"
    assert "float16 overflows in 0" in message(ran.result["case"], "overflow")


def mixed(file, min_cosine, cpu_features=()):
    calibration = Calibration([(each,) for each in IMAGES], 8, 8, Budget(min_cosine))
    exportable = Exportable(
        with_an_outlier(), (IMAGES[0],), None, True, [{}], calibration=calibration, cpu_features=cpu_features
    )
    return worker.by_int8_mixed(exportable, str(file))


def test_the_layer_that_int8_hurts_is_ranked_first_and_is_the_one_that_is_spared(tmp_path):
    assert mixed(tmp_path / "all.onnx", 0.01).mix.spared == ()
    graph = contents.open_file(str(tmp_path / "all.onnx"), "cpu", DEFAULT_CALLING).graph()
    worst, second, *_ = added_errors(graph, with_an_outlier(), (IMAGES[0],), (IMAGES[0],))
    assert worst.module == "blocks.1.mlp.fc1"
    assert worst.error > 5 * second.error

    made = mixed(tmp_path / "mixed.onnx", 0.999, ["avx512_vnni"])
    assert made.mix.spared == ("blocks.1.mlp.fc1",)
    assert made.mix.bits == 8
    assert made.instruction_sets == ("avx512_vnni",)
    kinds = [node.op_type for node in onnx.load(tmp_path / "mixed.onnx").graph.node]
    assert kinds.count("MatMulInteger") == made.mix.layers - 1


def test_tune_mends_int8_where_it_misses_and_judges_on_other_images(project):
    torch.save(with_an_outlier().state_dict(), project.folder / "weights.pth")
    np.save(project.folder / "images.npy", (IMAGES[:, 0] + 2 * IMAGES[:, 0, :, :1, :1]).numpy())
    flags = ("--weights=weights.pth", "--inputs=images.npy", "--min-cosine=0.998", "--format=onnx:int8")
    timing = ("--rounds=1", "--patience=0", "--margin=100000", "--batch=2", "--device=cpu")

    ran = project(
        "tune", "tiny.py:vit", *flags, *timing, "--format=onnx:int8_mixed", "--json=out.json", "--html=page.html"
    )

    case = ran.case("int8_mixed")
    assert ran.case("onnx:int8/")["verdict"] == "broken", ran.out
    assert case["verdict"] == "ok", ran.out
    assert case["images_chosen_on"] == 4
    assert case["parity"]["loss"]["images"] == 4
    assert "leaves in float: blocks.1.mlp.fc1" in ran.out
    assert "from all-int8 to the choice" in (project.folder / "page.html").read_text()


def test_our_files_have_the_models_names(tmp_path):
    example, free = (IMAGES[:2, 0],), [{0: "batch"}]
    exportable = Exportable(model(), example, None, True, free, input_names=("pixel_values",), output_names=("logits",))
    worker.by_export(exportable, str(tmp_path / "model.onnx"))

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [(each.name, each.shape) for each in (*session.get_inputs(), *session.get_outputs())] == [
        ("pixel_values", ["batch", 3, 32, 32]),
        ("logits", ["batch", 10]),
    ]
