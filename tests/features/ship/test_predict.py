"""From a trained checkpoint to a folder that labels an image without torch, and that Triton can read."""

import json
import shlex

import pytest
import torch
from google.protobuf import text_format
from PIL import Image
from tritonclient.grpc import model_config_pb2

import digits

MODEL = ("digits.py:make", "--weights=digits.pth", "--device=cpu")
BRIEFLY = ("--rounds=1", "--patience=0", "--margin=10000")
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, vitbench=None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ODD_NAMES = ['"""; raise SystemExit #', "{{ 7 * 7 }}", "é\nè", *"3456789"]


@pytest.fixture(scope="module")
def trained(shared_project):
    torch.set_num_threads(1)
    return digits.train(shared_project.folder)


@pytest.fixture(scope="module")
def shipped(shared_project, trained):
    """By the line that `tune` printed, after another export has taken its place as the latest."""
    tuned = shared_project("tune", *MODEL, "--format=onnx:export", "--dynamic=batch=1:4", *BRIEFLY)
    assert tuned.code == 0, tuned.out + tuned.err
    (line,) = (line for line in tuned.out.splitlines() if line.startswith("vitbench ship"))
    assert shared_project("export", *MODEL, "--format=torchscript", "--batch=2").code == 0
    ran = shared_project(*shlex.split(line)[1:], "--parity-only", "--triton")
    assert ran.code == 0, ran.out + ran.err
    return shared_project.folder / "shipped"


def config_in(folder):
    (file,) = folder.glob("triton/*/config.pbtxt")
    return text_format.Parse(file.read_text(), model_config_pb2.ModelConfig()), file.parent


def test_predict_gives_eagers_labels_without_torch(shared_project, trained, shipped):
    files = sorted(shared_project.folder.glob("validation/*/*.png"))[::30]
    ran = shared_project.python("-c", WITHOUT_TORCH, "shipped/predict.py", *files)
    with torch.no_grad():
        tops = trained(torch.stack([digits.PREPROCESS(Image.open(file)) for file in files])).argmax(1)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == [f"{file}: {digits.NAMES[top]}" for file, top in zip(files, tops, strict=True)]
    assert len(set(tops.tolist())) > 5


def test_the_requirements_are_what_predict_needs(shipped):
    names = [line.partition("==")[0].lower() for line in (shipped / "requirements.txt").read_text().splitlines()]
    assert names == ["onnxruntime", "numpy", "pillow"]


def test_a_bad_file_gets_a_clear_error_and_the_others_their_labels(shared_project, shipped):
    good = next(shared_project.folder.glob("validation/*/*.png"))
    (shared_project.folder / "cut.png").write_bytes(good.read_bytes()[:60])
    ran = shared_project.python("shipped/predict.py", "absent.jpg", "digits.py", "cut.png", "shipped", good)
    assert ran.returncode == 2
    assert len(ran.stdout.splitlines()) == 1
    assert "absent.jpg: There is no such file" in ran.stderr
    assert ran.stderr.count("cannot be read as an image") == 3
    assert "Traceback" not in ran.stderr


def test_tritons_config_holds_what_was_checked(shipped):
    config, folder = config_in(shipped)
    assert config.name == folder.name
    assert config.backend == "onnxruntime"
    assert config.max_batch_size == 4
    assert [(list(tensor.dims), tensor.data_type) for tensor in (*config.input, *config.output)] == [
        ([3, 32, 32], model_config_pb2.TYPE_FP32),
        ([10], model_config_pb2.TYPE_FP32),
    ]
    assert (folder / "labels.txt").read_text().split() == digits.NAMES
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "1/model.onnx")
    assert config.input[0].name == session.get_inputs()[0].name
    assert config.output[0].name == session.get_outputs()[0].name


def test_a_fixed_batch_is_filled_and_names_stay_data(shared_project, shipped):
    folder = shared_project.folder
    (folder / "odd.json").write_text(json.dumps(ODD_NAMES))
    ran = shared_project("ship", "torchscript", "--to=scripted", "--labels=odd.json", "--parity-only", "--triton")
    assert ran.code == 0, ran.out + ran.err
    files = [next(folder.glob(f"validation/{name}/*.png")) for name in digits.NAMES]
    expected = shared_project.python("shipped/predict.py", *files).stdout.splitlines()
    printed = shared_project.python("scripted/predict.py", *files).stdout.splitlines()
    renamed = dict(zip(digits.NAMES, (name.replace("\n", " ") for name in ODD_NAMES), strict=True))
    assert [line.partition(": ")[2] for line in printed] == [renamed[line.partition(": ")[2]] for line in expected]
    assert "SystemExit" not in (folder / "scripted/predict.py").read_text()
    config, _ = config_in(folder / "scripted")
    assert config.max_batch_size == 0
    assert config.input[0].name == "INPUT__0"
    assert list(config.input[0].dims) == [2, 3, 32, 32]


def test_labels_of_another_count_and_an_id_that_is_gone_are_refused(shared_project, shipped):
    (shared_project.folder / "nine.txt").write_text("\n".join(digits.NAMES[:9]))
    ran = shared_project("ship", "torchscript", "--to=refused", "--labels=nine.txt")
    assert ran.code == 2
    assert "has 9 names, and the model has 10 classes" in ran.err
    ran = shared_project("ship", "digits.py:make/fx/cpu/float32/b1/32x32", "--to=refused")
    assert ran.code == 2
    assert "Run the `vitbench tune`" in ran.err
    assert not (shared_project.folder / "refused").exists()


def test_cache_shows_the_artifacts(shared_project, shipped):
    said = shared_project("cache").out
    assert "in the latest export" in said
    assert "from an earlier export" in said
