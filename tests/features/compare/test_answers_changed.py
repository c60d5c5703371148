"""A model's own answers, held against those of an earlier result."""

import copy
from dataclasses import replace

import msgspec
import pytest
import torch

import made_up
import tiny
from vitbench.cli.main import main
from vitbench.core.reference.answers import answering
from vitbench.core.reference.sketch import checksums
from vitbench.core.results.nights import CaseSummary, Night
from vitbench.features.compare import answers
from vitbench.features.compare.nightly.baseline import Baseline, StoredNights
from vitbench.features.compare.sides.changes import with_gaps_marked
from vitbench.records.gate import Gate
from vitbench.records.result import CaseResult, Command, Environment, Release, Result
from vitbench.records.sketch import ProbeSketch, Sketch
from vitbench.records.words import Precision
from vitbench.worker.probes import EagerCall, Probe

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def row(change=None, scale=1.0, images=IMAGES, **stored):
    """Of eager, with outputs of mixed scale."""
    torch.manual_seed(0)
    model = tiny.vit().eval()
    model.head.bias.data[0] *= scale
    model.register_forward_hook(lambda *call: (change or (lambda x: x))(call[2] * torch.tensor([600.0] * 9 + [1.0])))
    eager, probe = EagerCall(model, "cpu", torch.float32), Probe("", (images,), 2, (2, (32, 32)))
    answerer = answering.measured(eager, answering.Truth(lambda: copy.deepcopy(model), "cpu"), Precision.FLOAT32)
    outputs = tuple(checksums.sketch_of("", due) for due in answerer(probe, eager(probe.inputs)))
    probe = ProbeSketch("", "drawn", (), checksums.sums_of([images]), outputs)
    weights, stored = (
        checksums.sums_of(model.state_dict().values()),
        {"promise": (probe,), "weight_files": ("a",), **stored},
    )
    sketch = Sketch(weights, checksums.sums_of([images]), (outputs,), **stored)
    return made_up.case("vit", format="eager", artifact=None, answers=msgspec.to_builtins(sketch))


@pytest.mark.parametrize(
    ("new", "code", "said"),
    [
        (lambda: row(), 0, "nothing got worse"),
        (lambda: row(lambda x: (x.float() / 3 * 3).to(x.dtype)), 0, "nothing got worse"),
        (lambda: row(lambda x: torch.cat([x[:, :9], 1.001 * x[:, 9:]], 1)), 1, "more than rounding"),
        (lambda: row(lambda x: x + torch.eye(10)[0]), 1, "more than rounding"),
        (lambda: row(lambda x: x[:, :5]), 1, "has the shape [2, 5]"),
        (lambda: row(scale=1.1, weight_files=("b",)), 0, "1 with new weights, whose answers are not compared."),
        (lambda: row(scale=1.1, images=-IMAGES, weight_files=("b",)), 0, "has other content"),
        (lambda: row(torch.neg, weight_files=("b",)), 1, "With the same weights"),
        (lambda: row(scale=1.1), 2, "no file of weights is known to have other content"),
        (lambda: row(scale=1.1, weight_files=("a", "b")), 2, "its weights differ"),
        (lambda: row(scale=1.1, weight_files=()), 2, "its weights differ"),
        (lambda: row(torch.neg, images=-IMAGES), 2, "drew other inputs"),
        (lambda: {**row(), "answers": None}, 2, "keeps none"),
    ],
)
def test_compare_fails_only_where_the_same_weights_give_other_answers(tmp_path, capsys, new, code, said):
    files = [
        made_up.write(tmp_path / f"{night}.json", made_up.result([case], night))
        for night, case in enumerate([row(), new()])
    ]

    assert main(["compare", *map(str, files)]) == code
    assert said in (out := capsys.readouterr().out)
    assert "before" in out and "difference" in out


def test_against_a_baseline_it_fails_every_night_until_it_is_accepted():
    old, new = row(), row(lambda x: -x)

    def changes(*stored):
        nights = [
            Night.of(msgspec.convert({**made_up.result([case], night), "accepted": accepted}, Result))
            for night, (case, accepted) in enumerate([*stored, (new, False)])
        ]
        baseline = Baseline.of(StoredNights(nights[:-1]), Environment(device_name="H100"), 5)
        return [each.change for each in baseline.other_changes(nights[-1])]

    assert changes((old, True), (new, False)) == ["answers_changed"]
    assert changes((row(scale=2, weight_files=("b",)), True), (old, False)) == ["answers_changed"]
    assert changes((old, True), (new, True)) == []


def test_other_inputs_are_incomplete_on_every_night_until_they_are_accepted(tmp_path):
    def history(night, case, accepted=False):
        made_up.write(tmp_path / f"{night}.json", {**made_up.result([case], night), "accepted": accepted})
        return main(["history", str(tmp_path)])

    old, new = row(), row(images=-IMAGES)
    assert [history(night, case) for night, case in enumerate([old, old, new, new])] == [0, 0, 2, 2]
    assert [history(4, new, accepted=True), history(5, new)] == [0, 0]


@pytest.mark.parametrize(("images", "code"), [(IMAGES, 0), (-IMAGES, 2)])
def test_sides_that_drew_other_inputs_are_incomplete(images, code):
    old, new = (
        msgspec.convert(made_up.result([{**case, "latency": None}]), Result) for case in (row(), row(images=images))
    )
    sides = tuple(Release(label, each.environment, each.cases) for label, each in (("old", old), ("new", new)))

    assert Gate().of_result(with_gaps_marked(replace(new, command=Command.DIFF, releases=sides))) == code


def test_runs_that_differ_only_in_threads_stand_side_by_side(tmp_path, capsys):
    runs = [made_up.result([made_up.case("vit", pace=1 / threads)], threads, threads=threads) for threads in (1, 4)]

    assert (
        main(["report", *(str(made_up.write(tmp_path / f"{index}.json", run)) for index, run in enumerate(runs))]) == 0
    )
    out = capsys.readouterr().out
    assert "export (1 thread)" in out and "export (4 threads)" in out
    assert out.count("batch 1") == 1


def test_outputs_are_paired_by_name():
    def named(**changes):
        case = row()
        case["answers"]["probes"] = [
            [{**row(how)["answers"]["probes"][0][0], "name": name} for name, how in changes.items()]
        ]
        case["answers"]["promise"] = []
        return CaseSummary.of(msgspec.convert(case, CaseResult))

    def changed(new):
        return any(answers.moves(named(a=None, b=torch.neg).sketch, new.sketch))

    assert not changed(named(b=torch.neg, a=None))
    assert changed(named(b=None, a=torch.neg))


def exit_codes(folder, *nights):
    """Of `history` after each night. A pair is a night that was accepted."""
    codes = []
    for number, night in enumerate(nights):
        result = made_up.result([night[0] if isinstance(night, tuple) else night], number)
        made_up.write(folder / f"{number}.json", {**result, "accepted": isinstance(night, tuple)})
        codes.append(main(["history", str(folder)]))
    return codes


def test_history_fails_on_changed_answers_until_they_are_accepted(tmp_path, capsys):
    old, new = row(), row(torch.neg)
    assert exit_codes(tmp_path, old, new, new, (new,), new) == [0, 1, 1, 0, 0]
    assert capsys.readouterr().out.count("Fails: 1 with changed answers.") == 2


def test_a_night_whose_answers_could_not_be_compared_is_no_baseline(tmp_path):
    unchecked = {**row(scale=1.1), "checks": [{"topic": "same_answers", "outcome": "not_checked"}]}
    assert exit_codes(tmp_path, row(), unchecked, unchecked, (row(scale=1.1),), row(scale=1.1)) == [0, 2, 2, 0, 0]


@pytest.mark.parametrize(("preprocessing", "code"), [(None, 0), (checksums.sums_of([IMAGES]), 2)])
def test_an_earlier_releases_night_is_incomplete_only_where_it_lacks_something(tmp_path, preprocessing, code):
    assert exit_codes(tmp_path, row(promise=None, weight_files=None), row(preprocessing=preprocessing)) == [0, code]


def scored(right, digest="same", max_drop=None):
    """Eager's row, where it is right on these of 610 images."""
    scores = [float(right(image)) for image in range(610)]
    figures = {"images": 610, "eager": sum(scores) / 610, "file": sum(scores) / 610, "drop_interval": [0, 0]}
    by_part = [sum(scores[start::61]) / 10 for start in range(61)]
    return {**row(), "accuracy": {**figures, "max_drop": max_drop, "set_digest": digest, "eager_by_part": by_part}}


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (lambda: scored(lambda image: image >= 20), 0),
        (lambda: scored(lambda image: True), 0),
        (lambda: scored(lambda image: image < 588), 0),  # It wins 20 images and loses 22 others.
        (lambda: scored(lambda image: image >= 35), 1),
        (lambda: scored(lambda image: image >= 35, max_drop=0.03), 0),
        (lambda: scored(lambda image: image >= 23, max_drop=0.001), 1),
        (lambda: scored(lambda image: True, digest="other"), 2),
        (lambda: scored(lambda image: True, digest=None), 2),
        (row, 2),
    ],
)
def test_accuracy_may_fall_by_its_budget_or_else_by_chance(tmp_path, new, code):
    assert exit_codes(tmp_path, scored(lambda image: image >= 20), new()) == [0, code]
    assert main(["compare", str(tmp_path / "0.json"), str(tmp_path / "1.json")]) == code


def test_a_night_that_was_not_compared_passes_nothing_once_the_older_ones_are_deleted(tmp_path):
    unchecked = {**row(), "checks": [{"topic": "same_answers", "outcome": "not_checked"}]}
    assert exit_codes(tmp_path, unchecked, row(torch.neg), (row(),), row())[1:] == [2, 0, 0]
