"""`diff` on a whole ViT-Tiny in a git repository: a commit that changes nothing, an 8% slowdown, and other pooling."""

import subprocess

import pytest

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
def test_the_verdict(project, row, change):
    text, code, least_share = CHANGES[change]
    for each in (MODEL, text):
        (project.folder / "model.py").write_text(each)
        for command in (["init", "-q"], ["add", "model.py"], ["commit", "-q", "-m", change]):
            subprocess.run(
                ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *command], cwd=project.folder, check=True
            )
    codes = []
    for _ in range(RUNS[change]):
        ran = project("diff", "HEAD~", "--model=model.py:make", "--format=torchscript", "--json=out.json")
        codes.append(ran.code)
        print(
            ran.code,
            [each["value"] for each in ran.result["releases"][1]["ratios"].values()],
            ran.out.splitlines()[-2],
            flush=True,
        )
    row(f"runs that exit {code} for {change}", f"{least_share:.0%}", f"{codes.count(code)} of {len(codes)}")
    assert codes.count(code) >= least_share * len(codes)
