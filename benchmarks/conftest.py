import shutil
from pathlib import Path

import pytest

from driving import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("project"))
    shutil.copy(Path(__file__).with_name("planted.py"), made.folder)
    return made
