"""vitbench as a package, away from its checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("builds_anew", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_wheel_made_from_the_sdist_runs(project, tmp_path_factory, builds_anew):
    """A build is known by the digests of its sources. So the wheel finds the checkout's only if it ships them all."""

    def run(*command, cwd=project.folder):
        own_cache = {"VITBENCH_CACHE_DIR": str(place / "cache")} if builds_anew else {}
        environment = {**os.environ, **own_cache, "PYTHONPATH": ""}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    place = tmp_path_factory.mktemp("installed é")
    uv = [sys.executable, "-m", "uv", "--offline", "--no-cache"]
    run(*uv, "build", "--no-build-isolation", f"--python={sys.executable}", f"--out-dir={place}", cwd=ROOT)
    venv.create(place / "venv")
    # This lends the dependencies, and not the checkout: the .pth files of a folder so named are not read.
    (next(place.glob("venv/lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    python, vitbench = place / "venv/bin/python", place / "venv/bin/vitbench"
    run(*uv, "pip", "install", "--no-deps", f"--python={python}", *place.glob("*.whl"))

    assert str(place) in run(python, "-c", "import vitbench; print(vitbench.__file__)")
    run(vitbench, "export", "tiny.py:vit", "--suite=cpu", "--format=torchscript,fx", "--device=cpu")
    briefly = ("--rounds=1", "--patience=0", "--margin=10000", "--allow=inconclusive")
    run(vitbench, "run", *briefly, "--json=out.json", "--html=out.html")
    assert [case["verdict"] for case in json.loads((project.folder / "out.json").read_text())["cases"]] == ["ok"] * 3
