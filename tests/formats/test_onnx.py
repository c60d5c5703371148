"""ONNX: vitbench's own routes, files as people export them, and a runtime that falls back to the CPU."""

import dataclasses
from types import SimpleNamespace

import pytest

from driving import kinds, message, table
from vitbench.core.artifacts import requirements
from vitbench.core.artifacts.calling import calling_of
from vitbench.formats import FORMATS
from vitbench.formats.recognition import recognise
from vitbench.records.environment import Installation
from vitbench.records.errors import Failure, UsageError
from vitbench.records.user_file import FileFacts, Input, Signature
from vitbench.system.files import artifact_sha256, sha256

SCRIPT = """
import os, shutil, onnx, torch, paired
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

torch.manual_seed(0)
model, example = paired.Paired(0.0).eval(), tuple(each.clone() for each in torch.randn(2, 2, 3, 32, 32))

class Turned(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = model

    def forward(self, background, image):
        return tuple(self.model(image, background))

os.mkdir("right")
torch.onnx.export(Turned().eval(), example, "right/model.onnx", dynamo=True, verbose=False)
os.rename("right/model.onnx", "right/model.json")
os.mkdir("alone")
shutil.copy("right/model.json", "alone/model.onnx")

def load():
    graph = onnx.load("right/model.json", format="protobuf")
    del graph.graph.value_info[:]
    return graph

wrong = load()
weight = next(each for each in wrong.graph.initializer if each.name.endswith("head.weight"))
weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.5, weight.name))
onnx.save(wrong, "wrong.onnx", save_as_external_data=True, location="wrong.bin", size_threshold=64)
quantize_dynamic(load(), "int8.onnx", ["MatMul", "Gemm"])
onnx.save(convert_float_to_float16(load(), keep_io_types=True), "half.onnx")
"""


@pytest.fixture(scope="module", autouse=True)
def no_telemetry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="module")
def files(shared_project):
    done = shared_project.python("-c", SCRIPT)
    assert done.returncode == 0, done.stderr
    return shared_project.folder


@pytest.fixture(scope="module")
def checked(shared_project, files):
    names = ["right/model.json", "alone/model.onnx", "wrong.onnx", "int8.onnx"]
    return shared_project("check", *names, "--model=paired.py:model", "--parity-only", "--json=out.json")


@pytest.fixture(scope="module")
def exported(shared_project):
    suite = table("shapes.py:mixed", format=["onnx", "onnx:int8"], dynamic="batch=1:3")
    assert (ran := shared_project.export_suite(suite, "--strict")).code == 0, ran.out + ran.err
    return shared_project.check_parity()


def test_nested_inputs_and_outputs_are_right_over_a_range_with_the_weights_in_a_second_file(exported, shared_project):
    case = exported.case("/onnx/")
    assert case["verdict"] == "ok", case["findings"]
    file = shared_project.folder / "artifacts" / case["artifact"]
    assert case["artifact_bytes"] == file.stat().st_size + file.with_name("model.onnx.data").stat().st_size
    weights = {"model.onnx.data": sha256(file.with_name("model.onnx.data"))}
    assert case["sha256"] == artifact_sha256(sha256(file), weights)
    assert "onnxruntime" in exported.result["environment"]["libraries"]


def test_the_int8_route_is_near_eager_and_has_smaller_weights(exported, shared_project):
    def weights_bytes(case):
        return (shared_project.folder / "artifacts" / f"{case['artifact']}.data").stat().st_size

    exact, lossy = exported.case("/onnx/"), exported.case("/onnx:int8/")
    assert lossy["parity"]["cosine"] > 0.99 and lossy["parity"]["error"] > lossy["parity"]["allowed"]
    assert lossy["verdict"] is None, "It has no budget."
    assert weights_bytes(lossy) < 0.8 * weights_bytes(exact)


def test_whoever_can_read_an_exported_graph_can_read_its_weights(exported, shared_project):
    for route in ("/onnx/", "/onnx:int8/"):
        file = shared_project.folder / "artifacts" / exported.case(route)["artifact"]
        assert file.with_name(f"{file.name}.data").stat().st_mode == file.stat().st_mode


def test_a_file_is_known_by_its_content_and_gets_its_inputs_by_name(checked):
    case = checked.case("right/model.json")
    assert case["verdict"] == "ok", case["findings"]
    assert case["format"] == "onnx", case["findings"]
    assert case["batch"] == 2, case["findings"]


def test_a_wrong_weight_in_the_second_file_is_broken(checked, files):
    case = checked.case("wrong.onnx")
    assert case["sha256"] == artifact_sha256(sha256(files / "wrong.onnx"), {"wrong.bin": sha256(files / "wrong.bin")})
    assert case["verdict"] == "broken" and "wrong_output" in kinds(case)


def test_a_file_without_its_weights_says_where_they_belong(checked):
    (finding,) = checked.case("alone/model.onnx")["findings"]
    assert finding["kind"] == "load_failed" and "second file" in finding["remedy"]


def test_what_a_file_holds_tells_that_it_is_lossy(files, checked):
    from vitbench.formats.onnx.graph import inspect

    found = {name: inspect(str(files / name), FileFacts()) for name in ("wrong.onnx", "int8.onnx", "half.onnx")}
    assert found["wrong.onnx"].lossy is None
    assert found["wrong.onnx"].companions == ("wrong.bin",)
    assert "quantised" in found["int8.onnx"].lossy and "float16" in found["half.onnx"].lossy
    assert checked.case("int8.onnx")["verdict"] is None and "--min-cosine" in checked.out


def test_a_file_that_is_cut_short_is_refused_and_its_weights_are_no_export(files, tmp_path):
    whole = (files / "int8.onnx").read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(UsageError, match="cut short"):
            recognise(str(tmp_path / "cut.onnx"))
    with pytest.raises(UsageError, match="is no export"):
        recognise(str(files / "wrong.bin"))


def test_a_runtime_without_cuda_is_not_judged_on_a_gpu(shared_project, files, new_gpu):
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("This ONNX Runtime has a CUDA provider.")
    flags = ["--model=paired.py:model", "--device=cuda", "--parity-only", "--json=out.json"]
    ran = shared_project("check", "right/model.json", *flags, **new_gpu().environment)
    case = ran.case("model.json")
    assert ran.code == 2
    assert case["verdict"] is None
    assert "onnxruntime-gpu" in message(case, "not_judged")


def test_a_session_that_works_on_the_cpu_is_never_taken_for_cuda(files):
    import onnxruntime

    from vitbench.formats.onnx.session import refuse_the_cpu

    def with_cuda(assignment):
        return SimpleNamespace(
            get_providers=lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"],
            get_provider_graph_assignment_info=lambda: assignment,
        )

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(files / "wrong.onnx", options, providers=["CPUExecutionProvider"])
    with pytest.raises(UsageError, match="fell back"):
        refuse_the_cpu(session)
    with pytest.raises(UsageError, match=r"Conv.* on the CPU"):
        refuse_the_cpu(with_cuda(session.get_provider_graph_assignment_info()))
    shapes_only = SimpleNamespace(ep_name="CPUExecutionProvider", get_nodes=lambda: [SimpleNamespace(op_type="Gather")])
    refuse_the_cpu(with_cuda([shapes_only]))


def test_tensors_that_numpy_cannot_hold_are_shared_as_on_a_gpu_and_answers_stay_whole(tmp_path):
    import onnx
    import torch

    from vitbench.formats.onnx.worker import load
    from vitbench.records.user_file import Calling

    text = """<ir_version: 8, opset_import: ["": 18]>
    scaled (bfloat16[N, 2] x, float gain) => (bfloat16[N, 2] y, float again)
    { wide = Cast<to=1>(x) product = Mul(wide, gain) y = Cast<to=16>(product) again = Neg(gain) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "scaled.onnx")
    call = load(str(tmp_path / "scaled.onnx"), "cpu", Calling(inputs=(1, 0)))
    given = torch.arange(6).reshape(2, 3).bfloat16().T
    first, second = call(2, given), call(4, given)
    assert torch.equal(first["y"], 2 * given) and torch.equal(second["y"], 4 * given) and first["again"] == -2


@pytest.mark.parametrize(
    ("names", "sources"),
    [
        (["input.1", "onnx::Add_1"], (0, 2)),
        (["mask", "pixels"], (2, 0)),
        (["mask", "input"], (2, 0)),
        (["input", "1", "2"], (0, 1, 2)),
        (["image"], (0,)),
        (["input"], (0,)),
        (["a", "b", "c", "d"], None),
    ],
)
def test_flat_inputs_pair_by_name_and_then_in_order(names, sources):
    signature = Signature(("image", "gain", "mask"), (Input((0,), True), Input((1,), False), Input((2,), True)))
    facts = FileFacts(inputs=tuple(Input((name,), True) for name in names), inputs_are_flat=True)
    how = calling_of(facts, "cpu", 3, signature)
    assert (None if isinstance(how, Failure) else how.inputs) == sources


def test_a_route_names_the_package_or_the_device_that_it_lacks():
    bare = Installation("3.11", "", "2.14.1", "", "", None, None, (), None, (), {"onnx": "1"}, ())
    on_gpu = dataclasses.replace(bare, libraries={"onnx": "1", "onnxruntime_gpu": "1", "onnxscript": "1"})
    format = FORMATS["onnx"]
    (export, _), (int8,) = format.routes_for(None), format.routes_for("int8")
    assert "pip install onnxruntime onnxscript" in requirements.lack_for_route(bare, format, export, "cpu").remedy
    assert "pip install onnxruntime`" in requirements.lack_for_loading(bare, format).remedy
    assert requirements.lack_for_route(on_gpu, format, export, "cuda:1") is None
    assert "onnx:int8 is for cpu only" in requirements.lack_for_route(on_gpu, format, int8, "cuda:1").reason
