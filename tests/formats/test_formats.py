"""A format is one folder, and the runner does without any of them."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from driving import SAMPLES
from vitbench.features.upkeep.doctor import _formats_needing
from vitbench.formats import FORMATS
from vitbench.formats.standalone import source_of

ROOT = Path(__file__).parents[2]


def test_no_code_outside_the_formats_names_one_but_eager():
    names = [name for name in FORMATS if name != "eager"]
    # Some are ordinary words too, and count only as a whole string or in an import.
    quoted = "|".join(rf"[\"'`]{name}[\"'`:]|formats\.{name}\b" for name in names if name != "runtime")  # Also a flag.
    pattern = re.compile(
        "|".join([quoted, *(rf"\b{name}(\b|_)" for name in names if name not in ("compile", "custom", "runtime"))]),
        re.I,
    )
    code = [
        *ROOT.glob("python/**/*.py"),
        *ROOT.glob("python/**/*.jinja"),
        *ROOT.glob("cpp/*/*"),
        ROOT / "CMakeLists.txt",
    ]
    outside = [file for file in code if "formats" not in file.relative_to(ROOT).parts]
    assert len(outside) > 100
    assert [(file.name, found[0]) for file in outside if (found := pattern.search(file.read_text()))] == []


def test_doctor_names_only_the_route_where_the_format_works_without_a_package():
    assert list(_formats_needing("torchao")) == ["aoti:int8"]
    assert list(_formats_needing("onnxscript")) == ["onnx"]


def without_annotations(code):
    """A script never evaluates them."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None) is not None:
                setattr(node, field, ast.Constant(None))
    return ast.unparse(tree)


def test_each_route_and_loader_stands_alone_in_a_script(tmp_path):
    for format in FORMATS.values():
        for route in format.routes:
            source = source_of(
                *(f"vitbench.formats.{format.name}.worker.{name}" for name in (f"by_{route.name}", "load"))
            )
            text = "\n".join([*source.imports, without_annotations(source.definitions)])
            assert "import vitbench" not in text and "from vitbench" not in text
            (tmp_path / f"{format.name}_{route.name}.py").write_text(text)
    linted = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", tmp_path], capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stdout


def test_only_torchscripts_own_library_needs_torchscript(native):
    def needs_it(file):
        return "torch::jit::" in subprocess.check_output(["nm", "--demangle", "--undefined-only", file], text=True)

    built = [native.runner, *native.folder.glob("*.so")]
    assert [file.name for file in built if needs_it(file)] == ["format-torchscript.so"]


def test_a_torch_without_torchscripts_headers_builds_all_else(native, tmp_path):
    import cmake

    real, torch = Path(native.installation.torch_folder), tmp_path / "torch"
    (torch / "include/torch/csrc").mkdir(parents=True)
    (torch / "lib").symlink_to(real / "lib")
    (torch / "include/torch/csrc/inductor").symlink_to(real / "include/torch/csrc/inductor")
    settings = [f"-DTORCH_PACKAGE={torch}", f"-DPython_EXECUTABLE={sys.executable}", "-DVITBENCH_TESTS=OFF"]
    subprocess.run([Path(cmake.CMAKE_BIN_DIR, "cmake"), "-S", ROOT, "-B", tmp_path / "build", *settings], check=True)
    targets = {folder.stem for folder in tmp_path.glob("build/CMakeFiles/*.dir")}
    assert {"vitbench-runner", "format-aoti"} <= targets and "format-torchscript" not in targets


def test_the_runner_takes_a_stored_job_by_hand_and_says_when_it_lacks_the_format(native, tmp_path):
    def last_line(runner):
        return json.loads(subprocess.run([runner, job], capture_output=True, text=True).stdout.splitlines()[-1])

    (job,) = SAMPLES.glob("artifacts-schema-1/artifacts/*/torchscript/job.json")
    assert "Use `vitbench run`" in last_line(native.runner)["message"]
    (job,) = SAMPLES.glob("artifacts-schema-2/artifacts/*/torchscript/job.json")
    assert last_line(native.runner) == {"event": "done"}
    alone = shutil.copy(native.runner, tmp_path)
    assert last_line(alone)["cause"] == "machine"
    (tmp_path / "format-torchscript.unavailable").touch()  # The build leaves this where torch lacks the format.
    assert last_line(alone)["cause"] == "unavailable"
