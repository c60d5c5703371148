"""Arguments beside the images, models with state, and the strides of the user's inputs: a wrong file and its twin."""

import numpy as np
import pytest
import torch
from PIL import Image

import arguments
from driving import MODELS
from in_process import judged, launched, reference_of, told
from vitbench.records.case import Dynamic
from vitbench.records.promise import Axis
from vitbench.records.user_file import FileFacts

THREE, SIDE, BATCH = Axis(3, 3), Axis(16, 16), Axis(name="batch", most=4)
FREE_BATCH = (BATCH, THREE, SIDE, SIDE)


@pytest.fixture
def check(native, tmp_path):
    def run(factory, function, allow=(), **options):
        stored = reference_of(f"{MODELS}/arguments.py:{factory}", tmp_path, **options)
        return judged(launched(native, stored, function, allow=allow))

    return run


@pytest.mark.parametrize(
    ("factory", "options", "said"),
    [
        ("scaled", {"file": FileFacts(shapes=(FREE_BATCH, (BATCH,)))}, "With heights = [360, 240] at batch 2"),
        ("scaled", {"batch": 2}, "With heights = [360, 240],"),
        ("scaled", {"dynamic": Dynamic(batch=(1, 2))}, "at batch 2"),
        ("gated", {}, "is_on = 1"),
        ("with_options", {}, "options = [False, True, True, True]"),
        ("packed", {}, "With grid = [2, 8],"),
    ],
)
def test_a_fault_in_an_argument_is_found_and_shown_with_its_values(check, factory, options, said):
    wrong, right = (check(factory, getattr(arguments, factory)(wrong)[0], **options) for wrong in (True, False))
    assert wrong.verdict == "broken"
    assert said in told(wrong)
    assert right.verdict == "ok", told(right)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_flag_stays_0_or_1(check, batch):
    judgement = check("gated", arguments.GatedByRounding(), batch=batch)
    assert judgement.verdict == "ok", told(judgement)


def test_an_argument_that_changes_nothing_is_not_checked_until_it_is_waived(check):
    unchecked, other, waived = (
        check("unused", arguments.Unused(), allow=allow) for allow in ((), ["unchecked:other"], ["unchecked:extra"])
    )
    assert unchecked.verdict is None
    assert "--allow unchecked:extra" in told(unchecked)
    assert other.verdict is None
    assert waived.verdict == "ok"
    assert [item.subject for item in waived.checks if item.outcome == "waived"] == ["extra"]


def test_a_waiver_never_clears_a_wrong_answer(check):
    assert check("unused", lambda *inputs: 2 * arguments.Unused()(*inputs), allow=["unchecked"]).verdict == "broken"


@pytest.mark.parametrize(
    ("fault", "said"), [("", None), ("mask", "padding in keep"), ("black", "a black image"), ("batch", "batch 3")]
)
def test_a_model_with_state_gets_the_whole_promise(check, fault, said):
    judgement = check("streaming", arguments.Streaming(fault), file=FileFacts(shapes=(FREE_BATCH, (BATCH, SIDE))))
    assert judgement.verdict == ("broken" if fault else "ok"), told(judgement)
    assert (said or "stateful") in told(judgement)


def test_the_users_inputs_keep_their_strides(check, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    model, inputs = arguments.Patches(), (str(tmp_path / "a.png"),)

    def reads_in_memory_order(images):
        return model(torch.as_strided(images, images.shape, (768, 256, 16, 1)))

    assert check("from_pixels", model, inputs=inputs).verdict == "ok"
    assert check("from_pixels", reads_in_memory_order).verdict == "ok"
    wrong = check("from_pixels", reads_in_memory_order, inputs=inputs)
    assert wrong.verdict == "broken"
    assert "with the strides that their preprocessing gives" in told(wrong)


def test_a_free_axis_that_no_probe_could_vary_is_not_checked(check):
    of_another_rank = FileFacts(shapes=((*FREE_BATCH[1:], BATCH, BATCH),))
    judgement = check("Patches", arguments.Patches(), file=of_another_rank)
    assert judgement.verdict is None
    assert "no probe could be made with another length" in told(judgement)


def test_a_shape_that_eager_rejects_does_not_apply(check):
    judgement = check("Patches", arguments.Patches(), file=FileFacts(shapes=((BATCH, Axis(), SIDE, SIDE),)))
    assert judgement.verdict == "ok", told(judgement)
    assert {item.reason for item in judgement.checks if item.outcome == "does_not_apply"} == {"eager rejects it"}
