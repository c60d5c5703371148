"""What is reused is what its source still returns, however a change reaches the source."""

import json

import numpy as np
import pytest

from driving import kinds, message, table

SOURCES = """
import glob, logging, os
import numpy as np, torch, tiny

LOG, NAMES = logging.getLogger(__name__), {"a", "b", "c"}

def with_bias(file):
    model = tiny.ViT(1)
    model.head.bias.data += float(np.memmap(file, "float64", "r+")[0])
    return model

def steady(): return tiny.ViT(1)
def native(): return with_bias("native.bin")
def globbed(): return with_bias(max(glob.glob("epoch*.bin")))
def linked(): return with_bias(os.path.realpath("latest.bin"))
def optional(): return with_bias("extra.bin") if os.path.exists("extra.bin") else tiny.ViT(1)

def by_setting():
    model = tiny.ViT(1)
    model.norm.eps = float(os.environ.get("EPS" + "ILON", 1e-5))
    return model

def by_inputs():
    scale = float(os.environ.get("SC" + "ALE", 1))
    return tiny.ViT(1), lambda batch, size: (scale * torch.randn(batch, 3, *size),)
"""
UNSEEDED = """
import os, torch, tiny

def make():
    return tiny.ViT(1), lambda batch, size: (torch.randn(batch, 3, *size) + os.getpid() % 9973 / 1e4,)
"""
CHANGED = ["native", "globbed", "linked", "optional", "by_setting", "by_inputs"]
LATER = {"EPSILON": "1.1e-5", "SCALE": "2"}
EXPORT = ("export", "--suite=suite.toml", "--device=cpu", "--format=torchscript", "--batch=8")


def outcomes(exported):
    assert exported.code == 0, exported.err
    return [line.split()[-1] for line in exported.out.splitlines() if line.endswith(("saved", "reused"))]


@pytest.fixture(scope="module")
def changed(shared_project):
    folder = shared_project.folder
    (folder / "sources.py").write_text(SOURCES)
    (folder / "suite.toml").write_text("".join(table(f"sources.py:{name}") for name in ["steady", *CHANGED]))
    for name in ("native", "epoch1", "old"):
        np.ones(1).tofile(folder / f"{name}.bin")
    (folder / "latest.bin").symlink_to("old.bin")
    assert outcomes(shared_project(*EXPORT)) == ["saved"] * 7
    for name in ("native", "epoch2", "new", "extra"):
        np.full(1, 2.0).tofile(folder / f"{name}.bin")
    (folder / "latest.bin").unlink()
    (folder / "latest.bin").symlink_to("new.bin")
    ran = shared_project("run", "--parity-only", "--json=out.json", SCALE="2")
    return ran, shared_project(*EXPORT, **LATER)


def test_run_says_which_sources_have_changed_and_does_not_pass(changed):
    ran, _ = changed
    stale = {case["model"].partition(":")[2] for case in ran.result["cases"] if "stale" in kinds(case)}
    assert ran.code == 2
    assert stale == set(CHANGED) - {"by_setting"}


def test_export_makes_again_what_has_changed_and_nothing_else(changed):
    assert outcomes(changed[1]) == ["reused"] + ["saved"] * len(CHANGED)


def test_a_factory_that_draws_anew_each_time_is_not_stale(project):
    (project.folder / "unseeded.py").write_text(UNSEEDED)
    assert project("export", "unseeded.py:make", "--format=eager", "--device=cpu").code == 0
    ran = project.check_parity()
    assert ran.code == 0, ran.out


def test_after_a_failed_export_the_one_before_is_not_judged(project):
    export = ("export", "tiny.py:vit", "--format=torchscript", "--device=cpu")
    assert project(*export).code == 0
    assert project(*export, "--bach=2").code == 2
    ran = project.check_parity()
    assert ran.code == 2
    assert {case["verdict"] for case in ran.result["cases"]} == {None}
    assert "from the one before it" in message(ran.case("/torchscript/"), "not_judged")
    assert outcomes(project(*export)) == ["reused"]
    assert project.check_parity().code == 0


def test_a_fallback_that_a_timeout_caused_is_not_kept(project):
    export = ("export", "tiny.py:vit", "--format=torchscript", "--device=cpu")
    assert outcomes(project(*export)) == ["saved"]
    (file,) = project.folder.glob("artifacts/*/torchscript/manifest.json")
    manifest = json.loads(file.read_text())
    manifest["attempts"].insert(0, {"route": "script", "seconds": 9, "failure": {"cause": "timed_out", "reason": ""}})
    file.write_text(json.dumps(manifest))
    assert outcomes(project(*export)) == ["saved"]
