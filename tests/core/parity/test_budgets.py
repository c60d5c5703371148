"""Lossy files, with and without a budget."""

import math
from dataclasses import replace

import pytest
import torch

from driving import kinds, message
from fake_launcher import ANSWERS, FACTS, PROBE, answer, ready
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.verdicts import judge
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.answers.constant_answer import best_cosine
from vitbench.formats.program import lossy
from vitbench.records.answers import OutputInfo, Varies
from vitbench.records.case import Budget
from vitbench.records.errors import UsageError
from vitbench.records.launch import Check, Observation, Stage
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.words import Precision, Verdict, cosine_text

SCRIPT = """
import numpy, torch, tiny
from vitbench.formats.torchscript.functions import jit

class Around(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(self.model, x)

def save(name, model, call=lambda model, x: model(x)):
    jit("trace")(Around(model, call), torch.randn(1, 3, 32, 32), check_trace=False).save(name)

def autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        return model(x).float()

torch.manual_seed(0)
model = tiny.vit().eval().requires_grad_(False)
int8 = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
save("int8.pt", int8)
save("autocast.pt", model, autocast)
save("rounded.pt", model, lambda model, x: model(x).bfloat16().float())
save("swapped.pt", int8, lambda model, x: model(x.flip(1)))
save("nan_if_flat.pt", int8, lambda model, x: model(x) + 0 / (x[0, 0].max() - x[0, 0].min()))
numpy.save("images.npy", (torch.randn(6, 3, 32, 32) + 2 * torch.randn(6, 3, 1, 1)).numpy())
"""


@pytest.fixture(scope="module")
def check(shared_project):
    made = shared_project.python("-c", SCRIPT)
    assert made.returncode == 0, made.stderr
    flags = ("--model=tiny.py:vit", "--device=cpu", "--parity-only", "--json=out.json")
    return lambda *arguments: shared_project("check", *arguments, *flags)


def test_without_a_budget_what_a_file_holds_decides_and_not_its_error(check):
    ran = check("int8.pt", "autocast.pt", "rounded.pt")
    for name in ("int8.pt", "autocast.pt"):
        case = ran.case(name)
        assert case["verdict"] is None and 0.9 < case["parity"]["cosine"] < 1 and case["parity"]["top1_agreement"]
    assert ran.case("rounded.pt")["verdict"] == "broken"
    assert "--min-cosine X, --min-top1 X" in ran.out and "--inputs" in ran.out


def test_a_budget_passes_a_healthy_file_and_no_damaged_one(check):
    ran = check("int8.pt", "swapped.pt", "nan_if_flat.pt", "--inputs=images.npy", "--min-cosine=0.99")
    healthy, swapped, nan = (ran.case(name) for name in ("int8.pt", "swapped.pt", "nan_if_flat.pt"))
    assert ran.code == 1
    assert healthy["verdict"] == "ok"
    assert swapped["verdict"] == "broken"
    assert nan["verdict"] == "broken"
    assert "your 6 images" in message(healthy, "lossy") and "images.npy[" in message(swapped, "over_budget")
    assert "wrong_output" in kinds(nan)


def judged(
    budget,
    cosines,
    classes=None,
    eagers_classes=None,
    constant=0.3,
    lowered_to=Precision.BFLOAT16,
    later=None,
    size=1.0,
):
    """A case with one probe for each of the user's images. `later` is the error of a second call on the first."""
    eagers_classes = list(eagers_classes or range(len(cosines)))
    kept = [own == wanted for own, wanted in zip(classes or eagers_classes, eagers_classes, strict=True)]
    commonest = max(map(eagers_classes.count, eagers_classes)) / len(cosines)
    probes = (
        replace(PROBE, label=f"{n}.jpg", varies=Varies.USERS, user_images=(f"{n}.jpg",)) for n in range(len(kept))
    )
    outputs = (OutputInfo("", True, 1e5, 0, constant, commonest),)
    facts = replace(FACTS, answers=replace(ANSWERS, probes=tuple(probes), outputs=outputs))
    checks = [
        Check(Stage.FIRST_CALLS, probe, answer(math.sqrt(2 - 2 * cosine) + 1e-7, cosine, size, same))
        for probe, (cosine, same) in enumerate(zip(cosines, kept, strict=True))
    ]
    checks += [Check(Stage.LATER_CALLS, 0, answer(later, cosines[0]))] if later else []
    _, own = (replace(each, reference=ReferenceManifest("", (8, 8), facts), loadable=None) for each in ready("fx"))
    own = replace(own, case=replace(own.case, budget=budget, lowered_to=lowered_to))
    found = judge(with_checklist(replace(own, launches=(Observation(checks=tuple(checks)),))), None)
    return found.verdict, {finding.kind: finding.message for finding in found.findings}


@pytest.mark.parametrize("budget", [Budget(0.99), Budget(None, 0.9)])
@pytest.mark.parametrize(("size", "verdict"), [(1.05, Verdict.OK), (1.6, Verdict.BROKEN), (0.6, Verdict.BROKEN)])
def test_a_budget_covers_the_size_of_an_output(budget, size, verdict):
    assert judged(budget, [0.999] * 3, size=size)[0] is verdict


def test_the_worst_image_counts_and_is_named():
    assert judged(Budget(0.95), [0.99, 0.95, 0.97])[0] is Verdict.OK
    verdict, said = judged(Budget(0.95), [0.99, 0.9499, 0.97])
    assert verdict is Verdict.BROKEN and "Worst: 1.jpg (0.949)" in said["over_budget"]


def test_a_budget_that_a_constant_answer_meets_is_no_pass_and_can_still_be_missed():
    assert judged(Budget(0.95), [0.99] * 3, constant=0.96)[0] is Verdict.UNVERIFIABLE
    assert judged(Budget(0.95), [0.9] * 3, constant=0.96)[0] is Verdict.BROKEN
    assert judged(Budget(None, 0.75), [0.99] * 4, eagers_classes=[1, 1, 1, 2])[0] is Verdict.UNVERIFIABLE


def test_a_top1_share_says_how_little_twelve_images_prove():
    verdict, said = judged(Budget(None, 1.0), [0.99] * 12)
    assert verdict is Verdict.OK and "12 of 12" in said["lossy"] and "as low as 77%" in said["lossy"]
    assert judged(Budget(0.9, 0.8), [0.99] * 4, classes=[0, 1, 2, 0])[0] is Verdict.BROKEN


def test_an_exact_route_gets_nothing_from_a_budget():
    verdict, said = judged(Budget(0.95), [0.999] * 3, lowered_to=None)
    assert verdict is Verdict.BROKEN and "wrong_output" in said


def test_a_lossy_case_whose_later_call_is_far_worse_is_broken():
    assert judged(Budget(0.95), [0.999] * 3, later=5.0)[0] is Verdict.BROKEN


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"min_cosine": 0.9}, "Add --inputs"), ({"min_top1": "95"}, "at most 1"), ({"min_cosine": "nan"}, "nan")],
)
def test_a_budget_needs_images_and_a_share(keys, said):
    with pytest.raises(UsageError, match=said):
        plan_cases(Request((parse_model("timm:vit"),), None, parse_selection(keys)), lambda _: "cpu")


def test_the_best_constant_answer_is_not_the_mean():
    answers = [torch.tensor([1.0, 0])] * 9 + [torch.tensor([0, 5.0])]
    assert best_cosine(answers) == pytest.approx(math.sqrt(0.5))


def test_a_cosine_is_never_rounded_up_to_its_budget():
    assert [cosine_text(each) for each in (0.94999, 0.999994, 1.0)] == ["0.949", "0.9999940", "1"]


def test_an_exported_program_is_lossy_only_if_it_computes_narrowly():
    class Model(torch.nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
                return super().forward(x).bfloat16().float()

    def found(autocast):
        (model := Model(4, 4)).autocast = autocast
        program = torch.export.export(model, (torch.ones(1, 4),))
        return lossy.of_graph(program.graph_module, program.state_dict.values())

    assert found(False) is None and "bfloat16" in found(True)
