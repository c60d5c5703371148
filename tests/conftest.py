import os
import sys
import tempfile

import pytest
from hypothesis import settings

import stub_indexes
import warm_start
from driving import Project
from simulated_gpu import SimulatedGpu, UnsupportedError, libraries
from vitbench.formats import FORMATS
from vitbench.system.toolchain import open_toolchain

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    for name, value in (setting for format in FORMATS.values() for setting in format.environment.items()):
        os.environ.setdefault(name, value)  # They turn telemetry off.
    os.environ.setdefault("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")  # No test needs a package to be fast.
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and threads that wait for a core spin.
    os.environ.setdefault("GLIBC_TUNABLES", "")  # Huge pages steady a timing, and make each short job far dearer.
    if warm_start.FOLDER not in os.environ and not os.environ.get("VITBENCH_TESTS_COLD"):
        folder = tempfile.TemporaryDirectory(prefix="vitbench-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ.update({warm_start.FOLDER: folder.name, warm_start.OWNER: str(os.getpid())})


def pytest_itemcollected(item):
    if {"project", "shared_project", "new_gpu", "indexes", "native"} & {*item.fixturenames}:
        item.add_marker("end_to_end")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """One for a whole file, because every command pays for an import of torch."""
    return Project(tmp_path_factory.mktemp("a project é"))


@pytest.fixture(scope="session")
def new_gpu(tmp_path_factory):
    """Makes a `SimulatedGpu`, with any of its settings: `project("run", **new_gpu(exclusive=True).environment)`."""
    try:
        libraries()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return lambda **settings: SimulatedGpu(tmp_path_factory.mktemp("gpu"), **settings)


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    with stub_indexes.serving(tmp_path, monkeypatch) as served:
        yield served


@pytest.fixture(scope="session")
def native():
    with open_toolchain(sys.executable, 900) as toolchain:
        toolchain.native.ensure(toolchain.workers)
        return toolchain.native
