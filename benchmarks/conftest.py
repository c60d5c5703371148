import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driving import Project
from launching import DEVICE
from vitbench.formats import FORMATS

for name, value in (setting for format in FORMATS.values() for setting in format.environment.items()):
    os.environ.setdefault(name, value)  # They turn telemetry off.


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("project"))
    shutil.copy(Path(__file__).with_name("planted.py"), made.folder)
    return made


@pytest.fixture(scope="module", params=["quiet"] if DEVICE == "cuda" else ["quiet", "busy"])
def machine(request):
    """`-k quiet` or `-k busy` picks one. VITBENCH_NEIGHBOUR names running work that stands in for ours."""
    if request.param == "quiet":
        yield "quiet"
        return
    if own := os.environ.get("VITBENCH_NEIGHBOUR"):
        yield f"beside {own}"
        return
    command = [sys.executable, Path(__file__).with_name("neighbour.py")]
    with subprocess.Popen(command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}) as neighbour:
        yield "with a busy neighbour"
        neighbour.kill()


@pytest.fixture
def row(record_property):
    """States a figure beside its target, in the output and for qualify.py's table."""

    def state(what, target, measured):
        print(f"\n{what}: {measured} (target: {target})")
        record_property("row", json.dumps([what, target, measured]))

    return state
