"""`explain FILE` and `--repro`, through the real commands."""

import pytest
import torch

from vitbench.formats.torchscript.functions import jit

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def files(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    import insides

    def make(factory):
        torch.manual_seed(0)
        return factory().eval().requires_grad_(False)

    trained = make(insides.WithAdapter).train()
    trained.blocks[0].attn.qkv.up.normal_(0, 0.1)
    weights = {f"backbone.{name}": value for name, value in trained.state_dict().items()}
    torch.save({"student": {}, "teacher": weights}, project.folder / "trainer.pth")
    tokens = torch.randn(1, 16, 32)
    torch.export.save(torch.export.export(trained.eval().blocks[0], (), {"x": tokens}), project.folder / "right.pt2")
    trained.blocks[0].mlp.fc2.bias += 0.01
    jit("trace")(trained.blocks[0], tokens).save(project.folder / "wrong.pt")
    return project


def test_a_file_is_explained_and_its_script_follows_the_flags_that_chose_the_model(files):
    flags = ["--model=insides.py:WithAdapter", "--weights=trainer.pth", "--weights-key=teacher.backbone"]
    flags += ["--submodule=blocks.0", "--device=cpu", "--parity-only", "--json=out.json", "--repro=repro.py"]
    wrong = files("explain", "wrong.pt", *flags)
    assert wrong.code == 1
    assert wrong.result["first_difference"] == "mlp.fc2"
    assert [weight["name"] for weight in wrong.result["weights"]] == ["mlp.fc2.bias"]
    assert "It was run, and fails: call 0: the output is" in wrong.out

    right = files("explain", "right.pt2", *flags)
    assert right.code == 0
    assert right.result["first_difference"] is None
    assert right.result["layers"] == []
    assert files.python("repro.py").stdout.startswith("ok")


@pytest.mark.thorough
def test_a_hook_that_cpp_skips_is_named_and_its_script_shows_the_fault(project):
    assert project("export", "insides.py:hooked", "--format=torchscript", "--device=cpu").code == 0
    ran = project("explain", "hooked/torchscript", "--json=out.json", "--repro=repro.py")
    assert ran.code == 1
    assert "C++ skips the hook on the model's root (halve)" in ran.result["summary"]
    assert "It was run, and fails: call 0: the output is" in ran.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tiny.py"], "Give --model"),
        (["fx", "--batch=2"], "Give --model too"),
        (["x.pt", "--model=tiny.py:vit"], "no file"),
    ],
)
def test_a_mix_of_the_two_forms_is_a_usage_error(project, arguments, words):
    ran = project("explain", *arguments)
    assert ran.code == 2
    assert words in ran.err
