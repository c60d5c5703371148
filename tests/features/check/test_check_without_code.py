"""`vitbench check` against an older file or saved pairs, and as a nightly gate."""

import hashlib
import shutil
import sys

import pytest
import torch
from torch import nn

import vitbench
from driving import MODELS, kinds, message
from vitbench.features.check.records import PairsJob
from vitbench.features.check.worker import saved_pairs as pairs_job
from vitbench.formats.torchscript.functions import jit
from vitbench.records.errors import UsageError

QUICK = ("--device=cpu", "--json=out.json")
TIMED = ("--rounds=1", "--patience=0", "--margin=10000")


class Scaled(nn.Module):
    def __init__(self, model, factor):
        super().__init__()
        self.model, self.factor = model, factor

    def forward(self, x):
        return self.model(x) * self.factor


class Overwrites(Scaled):
    def forward(self, x):
        answer = self.model(x)
        x.zero_()
        return answer


@pytest.fixture(scope="module")
def files(shared_project):
    """No model's code lies beside them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(MODELS)
        import tiny
    torch.manual_seed(0)
    model, folder = tiny.vit().eval().requires_grad_(False), shared_project.folder
    for name, module in {"old": model, "off": Scaled(model, 1.0002), "writes": Overwrites(model, 1.0)}.items():
        jit("script")(module).save(str(folder / f"{name}.pt"))
    torch.export.save(torch.export.export(model, (), {"x": torch.randn(2, 3, 32, 32)}), folder / "new.pt2")
    inputs = [(torch.randn(2, 3, 32, 32),) for _ in range(3)]
    torch.save({"inputs": inputs, "outputs": [model(*each) for each in inputs]}, folder / "pairs.pt")
    for source in folder.glob("*.py"):
        source.unlink()
    return shared_project


def test_an_older_file_stands_in_for_eager_in_answers_and_in_speed(files):
    ran = files("check", "new.pt2", "off.pt", "--model=old.pt", *QUICK, *TIMED)
    old, new, off = ran.result["cases"]
    assert ran.code == 1, ran.out
    assert [each["verdict"] for each in (old, new, off)] == ["ok", "ok", "broken"], ran.out
    assert old["format"] == "eager"
    assert old["artifact"] == "old.pt"
    assert old["batch"] == 2
    assert old["size"] == [32, 32]
    assert new["latency"]["speedup"] > 0
    assert "no float64 truth" in message(new, "no_truth")


def test_pairs_pass_the_right_file_alone_and_give_no_speedup(files):
    ran = files("check", "new.pt2", "off.pt", "writes.pt", "--pairs=pairs.pt", *QUICK, *TIMED)
    new, off, writes = ran.result["cases"]
    assert ran.code == 1, ran.out
    assert new["verdict"] == "ok", ran.out
    assert new["parity"]["images"] == 6, ran.out
    assert new["latency"]["median_us"] > 0
    assert new["latency"]["speedup"] is None
    assert "5e-05" in message(new, "no_truth")
    assert "wrong_output" in kinds(off) and "changes_input" in kinds(writes)


def test_a_file_that_is_rebuilt_under_one_path_is_one_series(files, monkeypatch):
    monkeypatch.chdir(files.folder)
    shutil.copy("old.pt", "nightly.pt")
    first = vitbench.check("nightly.pt", pairs="pairs.pt", device="cpu", parity_only=True, results="nights")
    shutil.copy("off.pt", "nightly.pt")
    flags = ["--pairs=pairs.pt", "--parity-only", "--baseline=nights", f"--python={sys.executable}"]
    second = files("check", "nightly.pt", *flags, *QUICK)
    assert first.exit_code == 0, first.text
    assert [(each["id"], each["change"]) for each in second.result["changes"]] == [
        (first.case("nightly")["id"], "broke")
    ]
    for case, name in [(first.case("nightly"), "old.pt"), (second.case("nightly"), "off.pt")]:
        assert case["sha256"] == hashlib.sha256((files.folder / name).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either --model"),
        ({"model": "old.pt", "pairs": "pairs.pt"}, "either --model"),
        ({"model": "gone.pt"}, "no file gone.pt"),
        ({"model": "./new.pt2"}, "against itself"),
        ({"model": "old.pt", "output": "logits"}, "--output cannot be used"),
        ({"pairs": "pairs.pt", "dynamic": "batch"}, "--dynamic cannot be used"),
    ],
)
def test_what_cannot_be_checked_is_refused(files, monkeypatch, options, words):
    monkeypatch.chdir(files.folder)
    with pytest.raises(UsageError, match=words):
        vitbench.check("new.pt2", **options)


IMAGE, SCORES = torch.ones(1, 3, 8, 8), torch.ones(1, 10)


def facts_of(content, folder):
    torch.save(content, folder / "pairs.pt")
    return pairs_job.run(PairsJob(str(folder / "pairs.pt"), str(folder), None)).facts


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([IMAGE, SCORES], "no lists"),
        ({"inputs": IMAGE, "outputs": SCORES}, "no lists"),
        ({"inputs": [], "outputs": []}, "0 inputs"),
        ({"inputs": [IMAGE] * 2, "outputs": [SCORES]}, "2 inputs and 1 outputs"),
        ({"inputs": [IMAGE] * 2, "outputs": [SCORES, (SCORES, SCORES)]}, "Pair 2"),
        ({"inputs": [IMAGE], "outputs": [None]}, "none in its output"),
        ({"inputs": [IMAGE.double()], "outputs": [SCORES]}, "float64"),
        ({"inputs": [IMAGE], "outputs": [nn.Identity()]}, "would run code"),
    ],
)
def test_pairs_of_another_form_are_refused(tmp_path, content, words):
    with pytest.raises(UsageError, match=words):
        facts_of(content, tmp_path)


def test_pairs_that_one_constant_answer_would_meet_show_no_variation(tmp_path):
    def variation(inputs, outputs):
        return facts_of({"inputs": inputs, "outputs": outputs}, tmp_path).answers.outputs[0].response

    assert variation([IMAGE], [SCORES]) == variation([IMAGE, -IMAGE], [SCORES, SCORES]) == 0
    assert variation([IMAGE, torch.cat([-IMAGE, IMAGE])], [SCORES, torch.cat([SCORES, SCORES])]) == 0
    assert variation([torch.cat([IMAGE, -IMAGE])], [torch.cat([SCORES, -SCORES])]) > 1


def test_a_budget_is_held_on_the_pairs_of_every_shape(files):
    content = torch.load(files.folder / "pairs.pt")
    short = (content["inputs"][0][0][:1],), -content["outputs"][0][:1]
    longer = {key: [*content[key], last] for key, last in zip(("inputs", "outputs"), short, strict=True)}
    torch.save(longer, files.folder / "longer.pt")
    ran = files("check", "old.pt", "--pairs=longer.pt", "--min-cosine=0.999", "--parity-only", *QUICK)
    assert ran.code == 1
    assert "pair 4" in message(ran.case("old.pt"), "over_budget")


@pytest.mark.thorough
def test_a_file_that_has_gone_fails_the_gate_until_that_is_accepted(files):
    def night(*more):
        flags = ("--pairs=pairs.pt", "--parity-only", "--device=cpu", "--baseline=gate", "--results=gate")
        return files("check", "old.pt", *more, *flags).code

    assert [night("new.pt2", "--accept"), night(), night("--accept"), night()] == [0, 1, 0, 0]
