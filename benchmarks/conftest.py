import json
import shutil
from pathlib import Path

import pytest

from driving import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("project"))
    shutil.copy(Path(__file__).with_name("planted.py"), made.folder)
    return made


@pytest.fixture
def row(record_property):
    """States a figure beside its target, in the output and for qualify.py's table."""

    def state(what, target, measured):
        print(f"\n{what}: {measured} (target: {target})")
        record_property("row", json.dumps([what, target, measured]))

    return state
