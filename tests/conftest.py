import pytest
from hypothesis import settings

from driving import Project

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """One for a whole file, because every command pays for an import of torch."""
    return Project(tmp_path_factory.mktemp("a project é"))
