"""What scores on a validation set say."""

from dataclasses import replace

import numpy as np
import pytest

from fake_launcher import ready
from vitbench.core.accuracy import judging as accuracy
from vitbench.records.accuracy import Scores
from vitbench.records.case import Budget, Validation
from vitbench.records.errors import Cause, Failure
from vitbench.records.target import Target


@pytest.mark.parametrize("images", [100, 1000, 50_000])
@pytest.mark.parametrize(("lost", "won"), [(0.001, 0), (0.01, 0), (0.02, 0.01), (0.05, 0.05), (0.2, 0.02)])
def test_the_interval_covers_the_true_drop_as_often_as_it_claims(images, lost, won):
    counts = np.random.default_rng(0).multinomial(images, [lost, won, 1 - lost - won], 4000) / images
    drops = counts[:, 0] - counts[:, 1]
    reach = np.array([accuracy.half_width(images, each, 1) for each in counts[:, :2].sum(1) - drops**2])

    assert np.mean(abs(drops - (lost - won)) <= reach) >= 0.89
    assert np.mean(drops + reach < lost - won) <= 0.07  # That side lets a file pass.
    assert images < 50_000 or np.mean(abs(drops - (lost - won)) <= reach) <= 0.94


def test_it_covers_a_metric_whose_rare_images_lose_much():
    generator = np.random.default_rng(0)
    drops = generator.normal(0, 0.01, (2000, 300)) + 0.8 * (generator.random((2000, 300)) < 0.005)
    reach = np.array([accuracy.half_width(300, each, 1) for each in drops.var(1)])

    assert np.mean(drops.mean(1) + reach < 0.004) <= 0.05


def scores(images=10_000, eager=0.8, lost=0.0, **keys):
    usual = {"span": 1.0, "preprocessing": "", "classes": 10, "commonest_share": 0.1}
    return Scores(images, eager, eager - lost, lost - lost**2, **{**usual, **keys})


def judged(found, route="int8", budget=Budget(max_accuracy_drop=1), of_eager=None):  # noqa: B008
    eager, file = ready("onnx")
    case = replace(file.case, target=Target("onnx", route), budget=budget, validation=Validation("val"))
    evidence, eager = replace(file, case=case, scores=found), replace(eager, scores=of_eager or scores())
    said = accuracy.decision(evidence, eager)
    return " ".join(map(str, [said.verdict, *(each.kind for each in said.findings)])), said.findings


@pytest.mark.parametrize(
    ("found", "keys", "said"),
    [
        (scores(lost=0.005), {}, "ok"),
        (scores(lost=0.011), {}, "broken over_budget"),
        (scores(lost=0.0095), {}, "unverifiable too_few_images"),
        (scores(images=100), {}, "unverifiable too_few_images"),
        (scores(images=100), {"route": None}, "ok"),  # The parity rule holds an exact route.
        (scores(lost=0.1), {"budget": Budget(min_cosine=0.9)}, "ok"),
        (scores(changed=500), {"budget": Budget(min_top1=0.99)}, "broken over_budget"),
        (scores(changed=100), {"budget": Budget(min_top1=0.99)}, "ok"),
        (scores(eager=0.12), {}, "unverifiable eager_near_chance"),
        (scores(images=100, eager=0.01, classes=1000), {"route": None}, "unverifiable eager_near_chance"),
        (scores(eager=0.15, classes=1000, commonest_share=0.01), {}, "ok"),
        (scores(images=6, eager=1.0, classes=2), {"route": None}, "ok"),
        (scores(eager=0.9, commonest_share=0.9), {}, "unverifiable blind_output"),
        (scores(unscored=1), {}, "broken wrong_output"),
        (scores(changed=3, widest_lead=1e-6), {"route": None}, "ok"),
        (scores(changed=3, widest_lead=0.5), {"route": None, "budget": None}, "broken wrong_output"),
        (Failure(Cause.CRASHED, "SIGSEGV"), {}, "broken call_failed"),
        (Failure(Cause.RAISED, "no"), {"of_eager": Failure(Cause.RAISED, "no")}, "None not_judged"),
        (Failure(Cause.USAGE, "a bad image"), {}, "None not_judged"),
    ],
)
def test_the_verdict(found, keys, said):
    assert judged(found, **keys)[0] == said


def test_the_number_of_images_that_is_asked_for_settles_it():
    (finding,) = judged(scores(images=200, lost=0.005))[1]
    needed = int(finding.message.split("At this drop, ")[1].split()[0].replace(",", ""))

    assert judged(scores(images=needed, lost=0.005))[0] == "ok"
    assert judged(scores(images=needed - 1, lost=0.005))[0] == "unverifiable too_few_images"
