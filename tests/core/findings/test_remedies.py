"""Each common remedy is followed as it is written, and works."""

import re

import timm
import torch

from driving import kinds

ON_THE_CPU = ("--format=fx", "--device=cpu")


def finding(case, kind):
    return next(each for each in case["findings"] if each["kind"] == kind)


def test_a_misspelt_model_and_then_a_size_that_it_refuses(project):
    name = re.search(r"Did you mean (\w+)", project("export", "timm:test_vitt", *ON_THE_CPU).err)[1]
    assert timm.is_model(name)
    size = re.search(r"It runs at (\d+x\d+)", project("export", "tiny.py:vit", "--size=48", *ON_THE_CPU).err)[1]
    exported = project("export", "tiny.py:vit", f"--size={size}", "--artifacts=my files", *ON_THE_CPU)
    assert "Next, `vitbench run --artifacts 'my files'`" in exported.out
    assert project.check_parity("--artifacts=my files").code == 0


def test_weights_of_a_model_with_other_arguments_and_then_a_stale_export(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    from tiny import vit

    torch.save(vit(depth=1).state_dict(), project.folder / "trained.pt")
    export = ("export", "tiny.py:vit", "--weights=trained.pt", *ON_THE_CPU)
    assert "--model-kwargs that it was trained with" in project(*export).err
    assert project(*export, "--model-kwargs=depth=1").code == 0

    torch.save(vit(depth=1).state_dict(), project.folder / "trained.pt")
    assert "vitbench export" in finding(project.check_parity().case("/fx/"), "stale")["remedy"]
    assert project(*export, "--model-kwargs=depth=1").code == 0
    assert "stale" not in kinds(project.check_parity().case("/fx/"))


def test_a_trace_that_fixes_its_batch_is_right_as_one_file_a_shape(project):
    export = ("export", "shapes.py:FixesItsBatch", "--format=torchscript:trace", "--batch=2", "--device=cpu")
    project(*export, "--dynamic=batch=1:4")
    assert "or for one shape" in finding(project.check_parity().case("trace"), "wrong_output")["remedy"]
    assert "vitbench explain" not in project("explain", "trace").out
    project(*export)
    assert project.check_parity().code == 0
