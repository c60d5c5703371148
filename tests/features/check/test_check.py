"""`vitbench check`, on files that a user's own script made."""

import pytest
import torch

from driving import kinds, message

SCRIPT = """
import pickle, torch, faults, tiny, shapes
from vitbench.formats.torchscript.functions import jit

def make(factory, seed=0):
    torch.manual_seed(seed)
    return factory().eval().requires_grad_(False)

example = (torch.randn(2, 3, 32, 32),)
jit("script")(make(tiny.vit)).save("scripted.bin")
jit("trace")(make(tiny.vit), example).save("traced.pt2")
torch.save(torch.fx.symbolic_trace(make(tiny.vit)), "graph.pt")
pickle.dump(torch.fx.symbolic_trace(make(tiny.vit)), open("graph.pkl", "wb"))
program = torch.export.export(make(tiny.vit), example)
torch.export.save(program, "program.pt2")
jit("script")(make(faults.slightly_off)).save("wrong.pt")
jit("script")(make(tiny.vit, seed=1)).save("other_weights.pt")
jit("script")(make(tiny.vit).half()).save("half.pt")
torch.save(make(tiny.vit).state_dict(), "weights.pt")
"""
RIGHT = ["scripted.bin", "traced.pt2", "graph.pt", "graph.pkl", "program.pt2", "package"]


@pytest.fixture(scope="module")
def files(shared_project):
    made = shared_project.python("-c", SCRIPT)
    assert made.returncode == 0, made.stderr
    assert shared_project("export", "tiny.py:vit", "--format=aoti", "--batch=2", "--device=cpu").code == 0
    next(shared_project.folder.glob("artifacts/*/aoti/model.pt2")).rename(shared_project.folder / "package")
    return shared_project


def check(project, *arguments, model="tiny.py:vit"):
    return project("check", *arguments, "--model", model, "--device=cpu", "--json=out.json")


def test_files_are_known_by_content_and_timed_together_at_the_shape_that_they_tell(files):
    ran = check(files, *RIGHT, "--rounds=1", "--patience=0", "--margin=10000")
    formats = ["eager", "torchscript", "torchscript", "fx", "fx", "fx", "aoti"]
    assert ran.code == 0
    assert [(case["format"], case["verdict"], case["batch"]) for case in ran.result["cases"]] == [
        (name, "ok", 2) for name in formats
    ]
    for case, path in zip(ran.result["cases"][1:], RIGHT, strict=True):
        assert case["artifact"] == path
        assert case["id"].endswith(path)
        assert case["latency"]["speedup"] > 0


def test_inputs_or_weights_that_do_not_fit_are_the_users_mistake(files):
    ran = check(
        files,
        "package",
        "program.pt2",
        "other_weights.pt",
        "half.pt",
        "--batch=1",
        "--precision=float32",
        "--parity-only",
    )
    assert ran.code == 2
    assert [case["verdict"] for case in ran.result["cases"]] == ["ok", None, None, None, None]
    for path, words in [("package", "takes 2"), ("program", "--batch 2"), ("other_w", "weights"), ("half", "float16")]:
        assert words in message(ran.case(path), "not_judged")


def test_a_wrong_file_with_the_right_weights_is_broken(files):
    ran = check(files, "wrong.pt", "--parity-only", model="faults.py:slightly_off")
    assert ran.code == 1
    assert kinds(ran.case("wrong.pt")) == {"wrong_output"}


def test_a_package_that_loads_in_cpp_and_not_in_a_fresh_python_is_broken(files):
    code = """if True:
        import zipfile
        with zipfile.ZipFile("package") as old, zipfile.ZipFile("cpp_only.pt2", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"builtins.dict", b"userslib.Args"))
    """
    assert files.python("-c", code).returncode == 0
    ran = check(files, "cpp_only.pt2", "--batch=2", "--parity-only")
    case = ran.case("cpp_only")
    assert case["verdict"] == "broken"
    assert case["parity"]["error"] < case["parity"]["allowed"]
    assert "fresh Python" in message(case, "load_failed")


def test_a_checkpoint_is_told_from_an_export(files):
    ran = check(files, "weights.pt")
    assert ran.code == 2
    assert "--weights" in ran.err


def test_explain_names_the_weight_that_a_package_has_otherwise(files):
    weights = torch.load(files.folder / "weights.pt")
    weights["blocks.0.norm2.weight"] *= 1.01
    torch.save(weights, files.folder / "retrained.pt")
    flags = ["--model=tiny.py:vit", "--weights=retrained.pt", "--batch=2", "--parity-only", "--json=out.json"]
    found = files("explain", "package", "--device=cpu", *flags).result
    assert found["first_difference"] is None
    assert found["weights"] == [{"name": "blocks.0.norm2.weight", "error": None}]
    assert "Its code is compiled" in found["summary"]
