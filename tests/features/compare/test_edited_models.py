"""Small edits to a model, sorted by the steps that `diff` takes on its two sides, with no other process."""

import functools
import importlib
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import in_process
from vitbench.features.compare import answers
from vitbench.features.compare.sides import answers as side_answers
from vitbench.records.case import Dynamic
from vitbench.records.result import Change
from vitbench.system.progress import Silent

MODEL = """
import numpy as np, torch
from torch import nn

class Net(nn.Module):
    image_size = 16

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 8, 8, 8)
        self.head = nn.Linear(8, 5)
        self.position = nn.Parameter(torch.randn(1, 8, 2, 2))
        self.register_buffer("gain", torch.tensor(0.25))

    def forward(self, images, mask):
        tokens = self.embed(images - 0.1 * images.mean((1, 2, 3), keepdim=True))
        tokens = tokens + nn.functional.interpolate(self.position, tokens.shape[2:], mode="bicubic")
        return self.head((self.gain * tokens.flatten(2).tanh() * mask[:, None]).mean(2))

def inputs(batch, size):
    return torch.randn(batch, 3, *size), torch.ones(batch, (size[0] // 8) * (size[1] // 8), dtype=torch.bool)

def preprocess(image):
    return torch.tensor((np.asarray(image) / 255 - 0.485) / 0.225).permute(2, 0, 1).float()

def make():
    net = Net()
    return {"model": net, "inputs": inputs, "preprocess": preprocess}
"""
EMBED, HEAD = "        self.embed = nn.Conv2d(3, 8, 8, 8)\n", "        self.head = nn.Linear(8, 5)\n"
HARMLESS = {
    "a comment": ("class Net", "# A comment.\nclass Net"),
    "another order of building": (EMBED + HEAD, HEAD + EMBED),
    "a seed of its own": ("def make():\n", "def make():\n    torch.manual_seed(7)\n"),
    "a layer that is never called": (
        "super().__init__()\n",
        "super().__init__()\n        self.idle = nn.Linear(3, 3)\n",
    ),
    "another name for an argument": ("mask", "keep"),
    "another formula": (".tanh()", ".mul(2).sigmoid().mul(2).sub(1)"),
    "another way to scale pixels": ("/ 255", "* (1 / 255)"),
}
HARMFUL = {
    "a mean over the batch": ("images.mean((1, 2, 3), keepdim=True)", "images.mean()"),
    "another way to resize": ("bicubic", "nearest"),
    "an ignored mask": (" * mask[:, None]", ""),
    "another constant": ("tensor(0.25)", "tensor(0.251)"),
    "another mean for pixels": ("0.485", "0.49"),
    "no answer to a black image": ("self.embed(images - ", "self.embed(images + 0 / images.std() - "),
    "another pooling": (".mean(2)", ".amax(2)"),
}
_numbers = itertools.count()


class InThisProcess:
    def __init__(self, folder):
        self.scratch = lambda: Path(tempfile.mkdtemp(dir=folder))

    def call(self, job, _):
        return importlib.import_module(job.module).run(job)


@pytest.fixture(scope="module")
def sorted_by_diff(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    workers = [InThisProcess(folder)] * 2

    @functools.cache
    def side(source):
        (file := folder / f"edited_{next(_numbers)}.py").write_text(source)
        model = in_process.reference_of(f"{file}:make", folder, dynamic=Dynamic((1, 3), True, (16, 24)))
        sketch = replace(model.facts.sketch, weight_files=("a",) if "load_state_dict" in source else ())
        return {"id": replace(model, facts=replace(model.facts, sketch=sketch))}

    def compare(*edits, base=MODEL):
        source = functools.reduce(lambda text, edit: text.replace(*edit), edits, base)
        assert source != base
        new = side_answers.with_shared_weights(old := side(base), side(source), workers, Silent())
        found = answers.compared(old["id"].facts.sketch, new["id"].facts.sketch)
        return found.outcome, side_answers.with_first_differing_module(
            Change("id", found.change, found.message), old, new, workers
        )

    return compare


@settings(max_examples=12, deadline=None)
@given(st.sets(st.sampled_from(sorted(HARMLESS)), min_size=1), st.none() | st.sampled_from(sorted(HARMFUL)))
@example(set(HARMLESS), None)
def test_edits_fail_just_where_one_changes_the_answers(sorted_by_diff, harmless, harmful):
    edits = [*([HARMFUL[harmful]] if harmful else []), *(HARMLESS[name] for name in sorted(harmless))]
    outcome, change = sorted_by_diff(*edits)
    assert outcome == ("failed" if harmful else "passed"), change.message


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("a mean over the batch", "in what its own forward gives embed"),
        ("another way to resize", "24x24"),
        ("an ignored mask", "in what its own forward gives head"),
        ("no answer to a black image", "no sound answer"),
        ("another constant", "has moved by about"),
        ("another mean for pixels", "Its preprocessing"),
    ],
)
def test_a_change_is_placed(sorted_by_diff, edit, said):
    outcome, change = sorted_by_diff(HARMFUL[edit], HARMLESS["another order of building"])
    assert outcome == "failed" and said in change.message, change.message


def test_a_random_layer_with_another_name_cannot_be_given_the_same_weights(sorted_by_diff):
    renamed = ("self.head", "self.classifier")
    assert sorted_by_diff(renamed)[0] == "passed"
    assert sorted_by_diff(HARMLESS["another order of building"], renamed)[0] == "not_checked"


def test_weights_from_a_file_are_never_shared(sorted_by_diff, tmp_path):
    torch.save({"head.weight": torch.randn(5, 8), "head.bias": torch.randn(5)}, tmp_path / "head.pth")
    loading = f"    net.load_state_dict(torch.load({str(tmp_path / 'head.pth')!r}), strict=False)\n"
    compare = functools.partial(sorted_by_diff, base=MODEL.replace("net = Net()\n", f"net = Net()\n{loading}"))

    assert compare(HARMLESS["another order of building"])[0] == "passed"
    assert compare((loading, ""))[0] == "failed"
    outcome, change = compare((loading, f"{loading}    net.head.bias.data += 0.01\n"))
    assert outcome == "failed" and "whose output differs is head." in change.message
    outcome, change = compare(("self.head", "self.classifier"))
    assert outcome == "failed" and "No file of weights fills classifier.weight" in change.message


SMALL = """
import torch

class Net(torch.nn.Module):
    image_size = 16

    def __init__(self):
        super().__init__()
        self.query = torch.nn.Linear(8, 8)
        self.key = torch.nn.Linear(8, 8)

    def forward(self, images, ids):
        tokens = self.query(images.flatten(1, 2)) + self.key(images.flatten(1, 2)).tanh() * (ids != 0)[:, None]
        scores, places = tokens[..., 0].topk(6)
        boxes = tokens.gather(1, places[..., None].expand(-1, -1, 4))
        return scores, boxes, tokens[:, 0].masked_fill(torch.arange(8) == 3, -torch.inf)

def make():
    return Net(), lambda batch, size: (torch.randn(batch, 3, size[0], 8), torch.randint(3, 40, (batch, 8)))
"""
QUERY, KEY = (f"        self.{name} = torch.nn.Linear(8, 8)\n" for name in ("query", "key"))


@pytest.mark.parametrize(
    ("edit", "outcome"),
    [
        ((QUERY + KEY, KEY + QUERY), "passed"),
        (("topk(6)", "mul(2).div(2).topk(6)"), "passed"),
        (("scores, boxes,", "scores, boxes.flip(1),"), "failed"),
        (("tokens[..., 0].topk(6)", "tokens[:, :6, 0], torch.arange(6).expand(len(ids), 6)"), "failed"),
        (("-torch.inf", "torch.inf"), "failed"),
        (("ids != 0", "ids != 49"), "not_checked"),
    ],
)
def test_order_infinities_and_special_values_count(sorted_by_diff, edit, outcome):
    found, change = sorted_by_diff(edit, base=SMALL)
    assert found == outcome, change.message


def test_a_preprocessing_that_cannot_be_set_up_is_not_taken_for_none(sorted_by_diff, monkeypatch):
    monkeypatch.setattr("vitbench.models.from_factory.steps_of_a_transform", lambda *_: 1 / 0)
    assert sorted_by_diff(HARMFUL["another mean for pixels"], base=f"{MODEL}# Apart.\n")[0] == "not_checked"
