"""A kernel that sums in no fixed order differs from call to call by rounding. That is neither randomness nor state."""

import pytest
import torch

from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.making import ReferenceMaker
from vitbench.records.case import Dynamic, Reference
from vitbench.records.words import Precision

MODELS = """
import torch

class Unordered(torch.nn.Linear):
    image_size = 8

    def __init__(self):
        super().__init__(192, 10)

    def spread(self, answer):
        return 8 * torch.finfo(answer.dtype).eps

    def forward(self, images):
        answer = super().forward(images.flatten(1))
        return answer * (1 + self.spread(answer) * torch.randn_like(answer))

class Random(Unordered):
    def spread(self, answer):
        return 8 * torch.finfo(torch.float16).eps
"""


@pytest.mark.parametrize(("name", "is_random"), [("Unordered", False), ("Random", True)])
def test_float64_tells_rounding_from_randomness(tmp_path, name, is_random):
    (file := tmp_path / f"{name.lower()}_sums.py").write_text(MODELS)
    reference = Reference(parse_model(f"{file}:{name}"), "cpu", Precision.FLOAT16, 1, None, Dynamic())
    with torch.random.fork_rng():
        facts = ReferenceMaker(reference, str(tmp_path)).make()
    assert (facts.copy_error > 0) == is_random
    assert facts.stateful == is_random
