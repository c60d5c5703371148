"""`vitbench ship`, and what it writes."""

import hashlib
import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from driving import kinds, table
from vitbench.core.presenting.templating import template
from vitbench.core.reference.answers import pairs
from vitbench.core.reference.probes.promise import guards_of
from vitbench.features.ship import destination
from vitbench.features.ship.worker import guards
from vitbench.records.errors import UsageError
from vitbench.worker.probes import Probe

ODD_NAME = '<b>a|`b`\'""".npy'
SUITE = "".join(
    [
        table("shapes.py:mixed", format="fx:export", dynamic="batch=1:4", batch=[1, 2]),
        table("tiny.py:vit", format="torchscript:script", inputs=[ODD_NAME]),
        table("faults.py:slightly_off", format="torchscript:script"),
        table("tiny.py:ViT", format="lossy.py:half_weights", inputs=[ODD_NAME], min_cosine=0.9999),
    ]
)
LOSSY = """
import torch

def half_weights(model, example, folder):
    torch.export.save(torch.export.export(model.half().float(), example), folder / "my model.pt2")
    return folder / "my model.pt2"
"""
WITH_TORCH_ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["vitbench", "tiny", "shapes", "einops", "timm"]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.fixture(scope="module")
def exported(shared_project):
    np.save(shared_project.folder / ODD_NAME, np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("float32"))
    (shared_project.folder / "lossy.py").write_text(LOSSY)
    ran = shared_project.export_suite(SUITE, "--strict")
    assert ran.code == 0, ran.out + ran.err
    return shared_project


@pytest.fixture(scope="module")
def shipped(exported):
    for name, text in {"mixed": "mixed", "tiny": "vit/torchscript", "lossy": "lossy"}.items():
        ran = exported("ship", text, "--to", f"out/{name}", "--parity-only", "--with-inputs")
        assert ran.code == 0, ran.out + ran.err
    return exported.folder / "out"


def load(folder):
    spec = importlib.util.spec_from_file_location("shipped", folder / "load.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_what_was_shipped_runs_without_vitbench_and_the_model(shipped):
    done = subprocess.run([sys.executable, "-I", "-c", WITH_TORCH_ALONE, shipped / "mixed/load.py"], cwd="/")
    assert done.returncode == 0
    assert {file.name for file in shipped.glob("tiny/[!.]*")} == {
        *("model.pt", "pairs.pt", "EVIDENCE.md", "load.py", "requirements.txt", "example.cpp", "CMakeLists.txt")
    }


def test_load_takes_the_models_arguments_over_the_range_and_refuses_the_rest(shipped):
    def call(batch, side=32, dtype=torch.float32, gain=0.5, rows=None):
        extras = [torch.zeros(rows or batch, 32), torch.zeros(batch, dtype=torch.int64)]
        return model(torch.zeros(batch, 3, side, side, dtype=dtype), extras, gain)

    model = load(shipped / "mixed").load()
    assert list(call(2)) == ["logits", "parts.0", "parts.1.0", "parts.1.1", "heads"]
    assert [len(call(batch)["logits"]) for batch in (1, 4)] == [1, 4]
    for wrong in [{"batch": 5}, {"side": 64}, {"dtype": torch.float64}, {"gain": 2.0}, {"rows": 1}]:
        with pytest.raises(ValueError, match="must"):
            call(**{"batch": 2, **wrong})


def test_the_evidence_has_the_checksum_and_keeps_users_text_as_text(shipped):
    text = (shipped / "tiny/EVIDENCE.md").read_text()
    assert hashlib.sha256((shipped / "tiny/model.pt").read_bytes()).hexdigest() in text
    assert "not tried under load" in text and "&lt;b&gt;a\\|" in text and "<b>" not in text


def test_the_pairs_repeat_the_check_by_the_same_bound(exported, shipped):
    ran = exported("check", "out/tiny/model.pt", "--pairs=out/tiny/pairs.pt", "--parity-only", "--json=out.json")
    (case,) = ran.result["cases"]
    assert ran.code == 0
    assert case["parity"]["eager_error"] > 0
    assert "no_truth" not in kinds(case)


def test_the_pairs_of_a_lossy_file_repeat_its_budget(exported, shipped):
    flags = ["--pairs=out/lossy/pairs.pt", "--parity-only", "--json=out.json"]
    ran = exported("check", "out/lossy/my model.pt2", *flags)
    (case,) = ran.result["cases"]
    assert ran.code == 0, ran.out
    assert "lossy" in kinds(case), ran.out
    assert case["parity"]["loss"]["min_cosine"] == 0.9999
    assert case["parity"]["loss"]["images"] == 2
    assert "within its budget" in (shipped / "lossy/EVIDENCE.md").read_text()


def test_pairs_that_were_edited_fail_the_script_and_lose_what_ship_noted(shipped, tmp_path):
    script, content = load(shipped / "tiny"), torch.load(shipped / "tiny/pairs.pt")
    content["outputs"][3] = content["outputs"][3] * 1.001
    torch.save(content, tmp_path / "pairs.pt")
    assert "pairs.pt is not" in guards.faults_of(script.load, tmp_path, {"pairs.pt": script.SHA256["pairs.pt"]})[0]
    assert "not the file" in guards.faults_of(script.load, shipped / "tiny", {"model.pt": "0"})[0]
    assert pairs.read(str(tmp_path / "pairs.pt")).notes is None
    assert pairs.read(str(shipped / "tiny/pairs.pt")).notes is not None


def test_every_row_of_a_file_is_checked_whichever_is_named(exported):
    ran = exported("ship", "mixed/fx:export/cpu/float32/b2", "--to=second", "--parity-only", "--json=out.json")
    assert [case["batch"] for case in ran.result["cases"] if case["artifact"]] == [2, 1]


def test_a_wrong_case_exits_as_run_does_and_writes_nothing(exported):
    ran = exported("ship", "slightly_off", "--to=wrong", "--parity-only")
    assert ran.code == 1
    assert "wrong_output" in ran.out
    assert not ((exported.folder / "wrong").exists())


@pytest.mark.parametrize(
    ("text", "to", "words"),
    [
        ("torchscript", "new", "Several files"),
        ("eager", "new", "no file to ship"),
        ("mixed", "tiny.py", "not a folder"),
    ],
)
def test_what_cannot_be_shipped_is_refused_before_any_check(exported, text, to, words):
    ran = exported("ship", text, "--to", to)
    assert ran.code == 2
    assert words in ran.err


def test_a_folder_loses_only_what_ship_wrote_and_nobody_changed(tmp_path):
    def put(**contents):
        (staged := tmp_path / f"staged{len(list(tmp_path.iterdir()))}").mkdir()
        for name, text in contents.items():
            (staged / name).write_text(text)
        destination.put(folder, staged)

    (folder := tmp_path / "to").mkdir()
    (folder / "mine").write_text("mine")
    (folder / "link").symlink_to(tmp_path / "nowhere")
    put(first="1", script="1", edited="1")
    (folder / "edited").write_text("mine")
    for name in ("mine", "edited", "link"):
        with pytest.raises(UsageError, match=name):
            put(script="2", **{name: "2"})
    assert (folder / "script").read_text() == "1"
    put(second="3", script="3")
    left = {file.name: file.read_text() for file in folder.glob("[!.l]*")}
    assert left == {"mine": "mine", "edited": "mine", "second": "3", "script": "3"}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_strides_are_mended_to_those_of_the_export_and_sizes_go_in_whole_patches(layout):
    def reads_memory_as_it_lies(x):
        return x.as_strided([x.numel()], [1]).clone()

    sizes = [(16, 16), (8, 32), (32, 8)]
    probes = [Probe("", (torch.zeros(2, 3, *size).to(memory_format=layout),), 2, (2, size)) for size in sizes]
    promise = guards_of(probes, "float32", 8)
    forms, sides = eval(promise.forms, {"Takes": guards.Takes}), eval(promise.sides)
    model, images = guards.guarded(reads_memory_as_it_lies, forms, sides, [""], "cpu"), torch.randn(2, 3, 24, 32)
    for given in [images[..., 8:], images[..., 8:].contiguous(), images.to(memory_format=torch.channels_last)[..., 8:]]:
        assert model(given).equal(reads_memory_as_it_lies(images[..., 8:].contiguous(memory_format=layout)))
    with pytest.raises(ValueError, match="width"):
        model(images[..., :20])


def test_a_name_is_one_literal_in_cpp():
    literal = template("vitbench.features.ship", "example.cpp.jinja").environment.filters["in_cpp"]('a"; \\\n??/é1')
    assert re.fullmatch(r'"(\\[0-7]{3}|[\w /])*"', literal, re.ASCII)
    assert eval(f"b{literal}").decode() == 'a"; \\\n??/é1'
