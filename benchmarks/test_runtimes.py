"""What needs an environment of its own: the docs' example with ExecuTorch, and a shipped OpenVINO folder."""

import importlib.metadata
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

GUIDE = Path(__file__).parents[1] / "docs" / "guides" / "runtimes.md"


def test_the_example_with_executorch(project):
    pytest.importorskip("executorch")
    text = GUIDE.read_text().partition("\n## Any other runtime\n")[2]
    for script, name in re.findall(r"```python\n(# (\S+)\n.*?)```", text, re.DOTALL):
        (project.folder / name).write_text(script)
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    assert len(lines) >= 3
    for words in (shlex.split(line, comments=True) for line in lines):
        ran = project(*words[1:])
        print(ran.out, flush=True)
        assert ran.code in (0, 3), ran.err  # It may be slower than eager.
    assert project.python("release/load.py").returncode == 0


def test_a_shipped_openvino_folder_needs_neither_vitbench_nor_timm(project, tmp_path):
    assert project("export", "timm:vit_tiny_patch16_224", "--format=openvino", "--device=cpu").code == 0
    assert project("ship", "openvino", f"--to={tmp_path}/release", "--parity-only").code == 0
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "bare" / "bin" / "python"
    packages = [
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in ("torch", "numpy", "openvino")
    ]
    subprocess.run([*uv, "venv", "-q", "--python", sys.executable, tmp_path / "bare"], check=True)
    subprocess.run([*uv, "pip", "install", "-q", "--python", python, *packages], check=True)

    for absent in ("vitbench", "timm"):
        assert (
            subprocess.run([python, "-I", "-c", f"import {absent}"], cwd=tmp_path, capture_output=True).returncode == 1
        )
    subprocess.run([python, "-I", "release/load.py"], cwd=tmp_path, check=True)
