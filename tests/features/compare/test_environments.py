"""The torch that a name stands for, and its environment, from stub wheels."""

import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from stub_indexes import night, nightly
from vitbench.features.compare.releases.environments import libraries_here, parse_torch
from vitbench.features.compare.releases.uv import Uv
from vitbench.records.errors import UsageError


def versions_in(python):
    code = "import torch, torchvision, timm; print(torch.__version__, torchvision.__version__, timm.__version__)"
    return subprocess.check_output([python, "-I", "-c", code], text=True).split()


def installed(indexes, name):
    return versions_in(indexes.environments().python_of(parse_torch(name)))[0]


def kept(indexes):
    return [path for path in indexes.folder.glob("cache/torch/*") if path.is_dir()]


def test_an_environment_gets_what_aoti_and_onnx_need_on_a_gpu(monkeypatch):
    here = {"onnxruntime": "1.0", "onnxruntime_gpu": "2.0", "nvidia-cuda-cccl": "13.0", "rich": "3.0"}
    installed = [SimpleNamespace(name=name, version=version) for name, version in here.items()]
    monkeypatch.setattr(metadata, "distributions", lambda: installed)
    assert libraries_here() == {"onnxruntime-gpu": "2.0", "nvidia-cuda-cccl": "13.0"}


@pytest.fixture
def channels(indexes):
    indexes.add_releases("test/cpu", "2.14.1+cpu", "2.17.0+cpu")
    indexes.add_releases("nightly/cpu", *(f"{nightly(days)}+cpu" for days in (4, 3, 1, 0)))
    return indexes


def test_each_channel_gets_its_torch_the_matching_torchvision_and_the_same_timm(channels):
    environments = channels.environments()
    for name, version in {
        "2.12.0": "2.12.0",
        "Stable": "2.14.1",
        "test": "2.17.0+cpu",
        "test:2.14.1": "2.14.1+cpu",
        "nightly": f"{nightly(0)}+cpu",
        f"nightly:{night(3)}": f"{nightly(3)}+cpu",
    }.items():
        assert versions_in(environments.python_of(parse_torch(name))) == [version, f"0{version[1:]}", "1.0.1"]
        assert environments.notes_on(parse_torch(name)) == ()


def test_a_release_that_is_missing_or_lacks_a_wheel_or_a_torchvision_is_refused_and_leaves_nothing(channels):
    channels.add("simple", "torch", "2.15.0")
    channels.add("simple", "torchvision", "0.2.0", "torch")
    environments = channels.environments()
    for name in ("2.99.0", "2.13.0", "2.15.0", f"nightly:{night(2)}", "test:2.12.0"):
        with pytest.raises(UsageError, match="cannot be installed for Python"):
            environments.python_of(parse_torch(name))
    assert kept(channels) == []


def test_an_environment_that_is_half_made_or_holds_another_torch_is_never_reused(indexes):
    environments = indexes.environments()
    python, other = (environments.python_of(parse_torch(name)) for name in ("2.12.0", "2.11.0"))
    folder = Path(python).parents[1]
    for file in [folder / "vitbench-complete", *folder.glob("lib/*/*/timm.py")]:
        file.unlink()
    assert versions_in(environments.python_of(parse_torch("2.12.0"))) == ["2.12.0", "0.12.0", "1.0.1"]
    folder.rename(indexes.folder / "away")
    Path(other).parents[1].rename(folder)
    assert environments.python_of(parse_torch("2.12.0")) == python
    assert versions_in(python)[0] == "2.12.0"


@pytest.mark.parametrize(
    ("file", "text", "variable"),
    [
        ("pyproject.toml", '[tool.uv]\noverride-dependencies = ["torch==2.11.0"]', None),
        ("user/uv/uv.toml", 'constraint-dependencies = ["torch<2.12"]\n[pip]\nno-deps = true', None),
        ("overrides.txt", "torch==2.11.0", "UV_OVERRIDE"),
    ],
)
def test_no_setting_of_uv_puts_another_torch_in_its_place(indexes, monkeypatch, file, text, variable):
    (indexes.folder / file).write_text(text)
    if variable:
        monkeypatch.setenv(variable, file)
    assert installed(indexes, "stable") == "2.14.1"


def test_a_projects_index_counts_and_its_build_is_kept_apart(indexes):
    assert installed(indexes, "2.12.0") == "2.12.0"
    indexes.add_releases("cu126", "2.12.0+cu126")
    (indexes.folder / "pyproject.toml").write_text(f'[[tool.uv.index]]\nurl = "{indexes.url}/cu126"')
    assert installed(indexes, "2.12.0") == "2.12.0+cu126"


def test_another_torch_than_was_asked_for_is_refused_whatever_brought_it(indexes, monkeypatch):
    (overrides := indexes.folder / "overrides.txt").write_text("torch==2.11.0")

    def overridden(uv, arguments, settings, call=Uv.__call__):
        call(uv, [*arguments, *(["--overrides", str(overrides)] if "install" in arguments else [])], settings)

    monkeypatch.setattr(Uv, "__call__", overridden)
    with pytest.raises(UsageError, match=r"2\.11\.0 for torch==2\.14\.1"):
        installed(indexes, "2.14.1")
    assert kept(indexes) == []


@pytest.mark.parametrize(
    ("name", "held", "words"),
    [
        ("nightly", [], "no nightly for cpu"),
        ("nightly", ["2.14.1"], "2.14.1, which is no nightly"),
        ("nightly", [nightly(200)], "200 days old. Set VITBENCH_TORCH_VARIANT"),
        ("test", [], "cannot be installed"),
        ("test", ["2.14.1"], "no release candidate"),
        ("test", ["2.12.0"], "no release candidate.*Set VITBENCH_TORCH_VARIANT"),
    ],
)
def test_a_channel_with_nothing_new_is_refused_whatever_other_indexes_hold(indexes, monkeypatch, name, held, words):
    indexes.add_releases(f"{name}/cpu", *held)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{indexes.url}/simple")
    with pytest.raises(UsageError, match=words):
        installed(indexes, name)


def test_a_retired_variants_last_nightly_can_be_had_by_its_date(indexes):
    indexes.add_releases("nightly/cpu", nightly(200))
    assert installed(indexes, f"nightly:{night(200)}") == nightly(200)


def test_where_torchvision_lags_the_newest_pair_is_taken_and_that_is_said(indexes):
    indexes.add_releases("nightly/cpu", nightly(4), nightly(3))
    indexes.add("nightly/cpu", "torch", nightly(0))
    environments, torch = indexes.environments(), parse_torch("nightly")
    assert versions_in(environments.python_of(torch))[0] == nightly(3)
    lagging, old = environments.notes_on(torch)
    assert f"{nightly(0)}, has no torchvision" in lagging
    assert "3 days old" in old


def test_a_new_candidate_under_the_same_version_is_installed_anew(indexes):
    for build in (" rc1", " rc2"):
        indexes.add_releases("test/cpu", "2.17.0", build=build)
        pythons = [indexes.environments().python_of(parse_torch(name)) for name in ("test:2.17.0", "test")]
        assert versions_in(pythons[0])[:2] == ["2.17.0", build.strip()]
        assert pythons[1] == pythons[0]


def test_what_lies_between_two_releases_comes_from_the_indexes(channels):
    environments, nights = channels.environments(), [f"nightly:{night(days)}" for days in (4, 3, 1)]
    for good, bad, between in [
        ("2.11.0", "2.14.1", ["2.12.0", "2.12.1"]),
        (nights[0], "nightly", nights[1:]),
        ("2.12.0", "nightly", ["2.12.1", "2.14.1", *nights]),
        ("2.12.1", "test", ["2.14.1"]),
    ]:
        assert list(map(str, environments.between(parse_torch(good), parse_torch(bad)))) == between


def test_uvs_long_answer_at_the_end_of_sixty_nightlies_is_no_error(indexes):
    for days in range(60):
        indexes.add("nightly/cpu", "torch", f"{nightly(days)}+cpu")
    between = indexes.environments().between(parse_torch("2.14.1"), parse_torch(f"nightly:{night(1)}"))
    assert len(between) == 58
