"""A threshold decides how many rows an output has. A shape at which that always hangs on a tie was not checked."""

from dataclasses import replace

import pytest

from fake_launcher import ANSWERS, FACTS, PROBE
from vitbench.core.parity import blind_spots
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.making import ReferenceMaker
from vitbench.core.reference.probes import promise
from vitbench.records.answers import Varies
from vitbench.records.case import Dynamic, Reference
from vitbench.records.words import Precision

MODEL = """import torch


class Kept(torch.nn.Module):
    image_size = 8

    def __init__(self):
        super().__init__()
        self.score = torch.nn.Linear(192, 6)

    def forward(self, x):
        scores = self.score(x.flatten(1))
        ties = len(x) == 9 and ({when})
        return scores, scores[scores > (scores[0, 0] if ties else 0)]
"""


@pytest.mark.parametrize(("name", "when", "said"), [("often", "x.mean() < 0", None), ("always", "True", "At batch 9")])
def test_a_tied_probe_is_drawn_again_and_a_shape_that_always_ties_is_unverifiable(tmp_path, name, when, said):
    (file := tmp_path / f"ties_{name}.py").write_text(MODEL.format(when=when))
    reference = Reference(parse_model(f"{file}:Kept"), "cpu", Precision.FLOAT32, 8, None, Dynamic(batch=(7, 9)))

    found = blind_spots.doubts(ReferenceMaker(reference, str(tmp_path)).make().answers, Precision.FLOAT32)

    assert [each.message.partition(",")[0] for each in found] == ([said] if said else [])


def test_one_tied_probe_among_others_of_its_shape_is_named_and_fails_nothing():
    compared = replace(PROBE, label="batch 8", varies=Varies.SHAPE, timed_shape=False)
    facts = replace(FACTS, answers=replace(ANSWERS, probes=(PROBE, compared, replace(compared, due=(None,)))))

    (finding,) = blind_spots.tied_probe_findings(facts.answers, compared.item)

    assert finding.kind == "ties"
    assert finding.waiver == ""
    assert "On 1 of 2 such probes (batch 8)" in finding.message
    assert blind_spots.doubts(facts.answers, Precision.FLOAT32) == []
    assert promise.wholly_compared(["timed", "compared", "tied"], facts.answers.probes) == ["timed", "compared"]
    assert blind_spots.tied_probe_findings(facts.answers, PROBE.item) == []
