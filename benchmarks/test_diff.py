"""`diff` on a whole ViT-Tiny in a git repository: a commit that changes nothing, an 8% slowdown, and other pooling.

Each side is exported once. Every verdict then comes from fresh launches and rounds of its own, as in a whole command.
"""

import subprocess

import pytest

from vitbench.cli.main import main
from vitbench.features.compare.diff import command as diff
from vitbench.records.gate import Gate

MODEL = """import timm, torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.vit = timm.create_model("vit_tiny_patch16_224")

    def forward(self, x):
        tokens = self.vit.forward_features(x)
        return self.vit.head(tokens[:, 0])


def make():
    return Model()
"""
RUNS = {"nothing": 20, "slowdown": 20, "pooling": 5}
# The thirteenth block adds a twelfth to the work, and nothing to the answer.
CHANGES = {
    "nothing": (MODEL + "# A comment.\n", 0, 1.0),
    "slowdown": (
        MODEL.replace(
            "        return self.vit.head",
            "        tokens = tokens + 0 * self.vit.blocks[0](tokens)\n        return self.vit.head",
        ),
        3,
        0.95,
    ),
    "pooling": (MODEL.replace("tokens[:, 0]", "tokens.mean(1)"), 1, 1.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_verdict(project, row, change, monkeypatch):
    text, code, least_share = CHANGES[change]
    for each in (MODEL, text):
        (project.folder / "model.py").write_text(each)
        for command in (["init", "-q"], ["add", "model.py"], ["commit", "-q", "-m", change]):
            subprocess.run(
                ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *command], cwd=project.folder, check=True
            )
    codes, compare_sides = [], diff.compare_sides

    def again_and_again(sides, *others):
        for _ in range(RUNS[change]):
            for side in sides:
                side.toolchain.workers.renew()
            result = compare_sides(sides, *others)
            codes.append(Gate().of_result(result))
            print(int(codes[-1]), [each.value for each in result.releases[1].ratios.values()], flush=True)
        return result

    monkeypatch.setattr(diff, "compare_sides", again_and_again)
    monkeypatch.chdir(project.folder)
    assert main(["diff", "HEAD~", "--model=model.py:make", "--format=torchscript"]) == codes[-1]
    row(f"runs that exit {code} for {change}", f"{least_share:.0%}", f"{codes.count(code)} of {len(codes)}")
    assert codes.count(code) >= least_share * len(codes)
