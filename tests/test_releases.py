"""`vitbench releases`, with local interpreters and a small index on loopback. No second torch is downloaded."""

import contextlib
import functools
import http.server
import site
import subprocess
import sys
import threading
import venv
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import kinds
from made_up import write
from vitbench.records.errors import UsageError
from vitbench.system.environments import Environments, parse_torch
from vitbench.system.uv import Uv
from vitbench.system.workers import Workers
from vitbench.trends.releases import bisect

TINY = ("--model=tiny.py:vit", "--format=torchscript", "--device=cpu", "--json=out.json")
WITHOUT_PUBLIC_TORCHSCRIPT = """
import sys
class Remover:
    def find_spec(self, name, path, target=None):
        if name == "torch._dynamo" or name.startswith("vitbench.worker.jobs."):
            if "torch.jit" in sys.modules:
                vars(sys.modules["torch.jit"]).pop("save", None)
sys.meta_path.insert(0, Remover())
"""


@pytest.fixture(scope="module")
def later_python(tmp_path_factory):
    """This very torch, in an interpreter where `torch.jit.save` has gone."""
    folder = tmp_path_factory.mktemp("later")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "remover.py").write_text(WITHOUT_PUBLIC_TORCHSCRIPT)
    (packages / "here.pth").write_text("\n".join([*site.getsitepackages(), "import remover"]))
    return folder / "bin" / "python"


def test_releases_take_turns_and_a_removed_api_exits_1(shared_project, later_python):
    ran = shared_project(
        "releases", sys.executable, later_python, *TINY, "--rounds=2", "--margin=10000", "--html=page.html"
    )
    id = ran.case("/torchscript/")["id"]
    assert kinds(ran.case("/torchscript/")) >= {"removed_api"}
    if "removed_api" not in kinds(ran.result["releases"][0]["cases"][1]):
        assert (ran.code, [(each["id"], each["change"]) for each in ran.result["changes"]]) == (
            1,
            [(id, "removed_api")],
        )
    assert [len(release["ratios"]) for release in ran.result["releases"]] == [0, 2]
    assert ran.out.count("vs first") == 2


def test_what_was_shipped_runs_under_another_interpreter_and_against_a_baseline(shared_project, later_python):
    assert shared_project("export", "tiny.py:vit", "--format=fx,torchscript", "--device=cpu").code == 0
    assert shared_project("run", "--parity-only", "--python", later_python, "--baseline=results").code == 0
    assert shared_project("export", "tiny.py:vit", "--format=fx", "--device=cpu").code == 0
    ran = shared_project.check_parity("--baseline=results")
    assert (ran.code, [each["change"] for each in ran.result["changes"]]) == (1, ["vanished"])


@given(st.integers(2, 70), st.data())
def test_bisect_finds_the_first_in_log_n_steps_and_steps_over_what_cannot_be_tried(count, data):
    first = data.draw(st.integers(1, count - 1))
    broken, asked = data.draw(st.sets(st.integers(1, count), max_size=3)), []

    def shows_it(index):
        asked.append(index)
        return None if index in broken else index >= first

    found, untried = bisect(count, shows_it)
    assert first in [*untried, found]
    assert set(untried) <= broken
    assert len(asked) <= count.bit_length() + len(broken)


def add_wheel(folder, name, version, requires=None, tag="py3-none-any"):
    (folder / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / name / f"{name}-{version}-{tag}.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", f"__version__ = {version!r}")
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def environments(tmp_path, monkeypatch):
    indexes = {
        "simple": ["2.11.0", "2.12.0", "2.12.1", "2.14.1"],
        "test/cpu": ["2.17.0"],
        "nightly/cpu": [f"2.18.0.dev202612{day}" for day in (20, 21, 23, 24)],
    }
    for index, versions in indexes.items():
        for version in versions:
            add_wheel(tmp_path / index, "torch", version)
            add_wheel(tmp_path / index, "torchvision", f"0{version[1:]}", f"torch=={version}")
    add_wheel(tmp_path / "simple", "torch", "2.13.0", tag="cp27-cp27m-linux_i686")
    for name, version in [("timm", "1.0.1"), ("timm", "1.0.2"), ("setuptools", "80")]:
        add_wheel(tmp_path / "simple", name, version)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        for name in (
            "PIP_FIND_LINKS",
            "PIP_EXTRA_INDEX_URL",
            "UV_DEFAULT_INDEX",
            "UV_INDEX_URL",
            "UV_INDEX",
            "UV_EXTRA_INDEX_URL",
        ):
            monkeypatch.delenv(name, raising=False)
        settings = {
            "PIP_INDEX_URL": f"{root}/simple",
            "PIP_CONFIG_FILE": "/dev/null",
            "UV_NO_CONFIG": "1",
            "NO_PROXY": "127.0.0.1",
        }
        settings |= {"VITBENCH_TORCH_INDEX": root, "VITBENCH_TORCH_VARIANT": "cpu"}
        settings |= {"VITBENCH_CACHE_DIR": tmp_path / "cache", "UV_CACHE_DIR": tmp_path / "uv"}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        with contextlib.closing(Workers(sys.executable, 60)) as workers:
            yield Environments(Uv(workers), workers.scratch(), {"timm": "1.0.1"})
        server.shutdown()


def versions_in(python):
    code = "import torch, torchvision, timm; print(torch.__version__, torchvision.__version__, timm.__version__)"
    return subprocess.check_output([python, "-I", "-c", code], text=True).split()


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("2.12.0", "2.12.0"),
        ("Stable", "2.14.1"),
        ("test:2.17.0", "2.17.0"),
        ("nightly", "2.18.0.dev20261224"),
        ("nightly:2026-12-21", "2.18.0.dev20261221"),
    ],
)
def test_each_channel_gets_its_torch_the_matching_torchvision_and_the_same_timm(environments, name, version):
    assert versions_in(environments.python_of(parse_torch(name))) == [version, f"0{version[1:]}", "1.0.1"]


@pytest.mark.parametrize("name", ["2.99.0", "2.13.0", "nightly:2026-12-22"])
def test_a_release_that_does_not_exist_or_has_no_wheel_is_refused_and_leaves_nothing(environments, tmp_path, name):
    with pytest.raises(UsageError, match="cannot be installed for Python"):
        environments.python_of(parse_torch(name))
    assert [path for path in tmp_path.glob("cache/torch/*") if path.is_dir()] == []


def test_a_half_made_environment_is_never_reused(environments, tmp_path):
    python = environments.python_of(parse_torch("2.12.0"))
    for file in [*tmp_path.glob("cache/torch/*/vitbench-complete"), *tmp_path.glob("cache/torch/*/lib/*/*/timm.py")]:
        file.unlink()
    assert environments.python_of(parse_torch("2.12.0")) == python
    assert versions_in(python)[2] == "1.0.1"


@pytest.mark.parametrize(
    ("good", "bad", "between"),
    [
        ("2.11.0", "2.14.1", ["2.12.0", "2.12.1"]),
        ("nightly:20261220", "nightly", ["nightly:20261221", "nightly:20261223"]),
    ],
)
def test_what_lies_between_two_releases_comes_from_the_index(environments, good, bad, between):
    assert list(map(str, environments.between(parse_torch(good), parse_torch(bad)))) == between


def test_a_case_that_is_slower_than_its_baseline_in_fresh_rounds_too_exits_3(project):
    assert project("export", "tiny.py:vit", "--format=torchscript", "--device=cpu").code == 0
    flags = ("run", "--rounds=1", "--patience=0", "--margin=1000", "--json=out.json")
    night = project(*flags).result
    night["cases"][1]["latency"]["launches"][0]["speedup"] = 1e6
    write(project.folder / "nights" / "1.json", night)
    ran = project(*flags, "--baseline=nights")
    case = ran.case("/torchscript/")
    assert (ran.code, [each["change"] for each in ran.result["changes"]]) == (3, ["slower"])
    assert (case["verdict"], len(case["latency"]["launches"])) == ("slow", 1 + 10)
