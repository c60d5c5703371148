"""What `ship` writes for each format runs where there is neither vitbench nor the model's library."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import photographs

PRETRAINED = "google/vit-base-patch16-224"
FORMATS = ("torchscript", "fx", "aoti:freezing", "onnx")
ABSENT = ("vitbench", "timm", "torchvision", "transformers", "onnxscript")
TOOLS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Of a new environment, with links to this one's other packages."""
    venv.create(folder := tmp_path_factory.mktemp("server"), symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if each.suffix != ".pth" and not any(name in each.name for name in ABSENT):
            (packages / each.name).symlink_to(each)
    assert subprocess.run([folder / "bin/python", "-I", "-c", "import vitbench"], capture_output=True).returncode
    return folder / "bin/python"


@pytest.fixture(scope="module")
def exported(project):
    model = ("vit_tiny_patch16_224", "--size=32", "--model-kwargs=depth=1", "--device=cpu")
    ran = project("export", *model, f"--format={','.join(FORMATS)}", "--strict")
    assert ran.code == 0, ran.out + ran.err
    return project


@pytest.mark.parametrize("format", FORMATS)
def test_it_runs_on_a_server(exported, python, tmp_path, format):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    ran = exported("ship", f"/{format}/", "--to", tmp_path, "--parity-only")
    assert ran.code == 0, ran.out + ran.err
    print(f"\n{format}: {run(python, '-I', 'load.py')}")
    if (tmp_path / "example.cpp").exists():
        run(TOOLS / "cmake", "-B", "build", f"-DPython_EXECUTABLE={python}")
        run(TOOLS / "cmake", "--build", "build")
        print(f"{format}, in C++: {run('build/example')}")


def test_predict_gives_the_labels_of_the_transformers_pipeline(project, python, row):
    from transformers import pipeline

    photographs.copy_to(folder := project.folder / "photos")
    files = sorted(map(str, folder.iterdir()))
    for command in (
        ("export", f"hf:{PRETRAINED}", "--format=onnx", "--device=cpu", "--artifacts=pretrained", "--strict"),
        ("ship", "onnx", "--artifacts=pretrained", "--to=labelling", "--parity-only"),
    ):
        ran = project(*command)
        assert ran.code == 0, ran.out + ran.err
    script = [python, "-I", project.folder / "labelling/predict.py", *files]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    tops = pipeline("image-classification", PRETRAINED, device="cpu")(files, top_k=1)
    expected = [f"{file}: {top['label']}" for file, (top,) in zip(files, tops, strict=True)]
    print(printed)
    row("labels that are the pipeline's", "12 of 12", f"{len({*expected} & {*printed.splitlines()})} of {len(files)}")
    assert printed.splitlines() == expected
