"""A budget covers every output: a wrong file and its right twin for each way in which one could slip through."""

import pytest
import torch

import arguments
from driving import MODELS
from in_process import judged, launched, reference_of, told
from vitbench.records.case import Budget


@pytest.fixture
def check(native, tmp_path):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(24, 3, 16, 16, generator=generator) + 2 * torch.randn(24, 3, 1, 1, generator=generator)
    torch.save(images, tmp_path / "images.pt")

    def run(name, budget, change):
        stored = reference_of(f"{MODELS}/arguments.py:{name}", tmp_path, inputs=(str(tmp_path / "images.pt"),))
        model = getattr(arguments, name)()
        return judged(launched(native, stored, lambda images: change(model(images)), budget))

    return run


def rounded(values, share=0.01):
    return values + share * values.std() * torch.sin(1000 * values)


def test_an_output_that_the_budget_does_not_score_must_be_exact(check):
    def lossy_scores(outputs):
        return rounded(outputs[0]), outputs[1]

    def lossy_boxes(outputs):
        return rounded(outputs[0]), outputs[1] * 1.001

    assert check("WithBoxes", Budget(min_top1=0.9), lossy_scores).verdict == "ok"
    wrong = check("WithBoxes", Budget(min_top1=0.9), lossy_boxes)
    assert wrong.verdict == "broken"
    assert "output '1' must be exact" in told(wrong)
    assert check("WithBoxes", Budget(0.9999, 0.9), lossy_boxes).verdict == "ok"


def relabelled(share, classes=6):
    def change(outputs):
        scores = rounded(outputs[0], share)
        return scores, scores[..., :classes].argmax(-1)

    return change


@pytest.mark.parametrize(
    ("share", "classes", "budget", "said"),
    [
        (0, 5, Budget(0.99), "its scores are exact"),
        (0.003, 4, Budget(0.99), "explains"),
        (0.003, 6, Budget(0.99), None),
        (0.1, 6, Budget(0.99), None),
    ],
)
def test_labels_differ_only_as_far_as_the_loss_in_the_scores_explains(check, share, classes, budget, said):
    judgement = check("WithMask", budget, relabelled(share, classes))
    assert judgement.verdict == ("broken" if said else "ok"), told(judgement)
    assert (said or "lossy") in told(judgement)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [(rounded, "ok"), (lambda values: values.flip(-1), "broken"), (lambda values: 0 * values + 0.5, "broken")],
    ids=["rounded", "mirrored", "constant"],
)
def test_a_nearly_constant_map_is_judged_by_what_varies_in_it(check, change, verdict):
    judgement = check("AnomalyMap", Budget(0.99), change)
    assert judgement.verdict == verdict, told(judgement)


@pytest.mark.parametrize(("wrong", "verdict"), [(False, "ok"), (True, "broken")])
def test_a_budget_holds_with_other_arguments_on_more_than_the_first_image(native, tmp_path, wrong, verdict):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(12, 3, 16, 16, generator=generator) + torch.randn(12, 3, 1, 1, generator=generator)
    images[0] = 0.5  # Padding changes nothing on a flat image.
    torch.save(images, tmp_path / "images.pt")
    stored = reference_of(f"{MODELS}/arguments.py:masked", tmp_path, inputs=(str(tmp_path / "images.pt"),))

    judgement = judged(launched(native, stored, arguments.Masked(wrong), Budget(0.99)))

    assert judgement.verdict == verdict, told(judgement)
