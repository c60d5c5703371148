"""`vitbench check` calls files as people export them, and tells a wrong file from one held against the wrong thing."""

import pytest

from driving import kinds, message

SCRIPT = """
import io, sys, zipfile, torch, paired
from transformers.modeling_outputs import BaseModelOutputWithPooling
from vitbench.system.toolchain import open_toolchain
from vitbench.formats.torchscript.functions import jit
from vitbench.formats.inductor import cache as compiler_cache

torch.set_grad_enabled(False)
image, background = example = tuple(each.clone() for each in torch.randn(2, 2, 3, 32, 32))

def make(drop=0.0):
    torch.manual_seed(0)
    return paired.Paired(drop).eval()

class Around(torch.nn.Module):
    def __init__(self, then):
        super().__init__()
        self.model, self.then = make(), then

    def forward(self, image, background, doubled=False):
        return self.then(self.model(image, background, doubled))

def trace(model, name, inputs=example):
    jit("trace")(model, inputs, check_trace=False).save(name)

def program(model, name, *arguments):
    torch.export.save(torch.export.export(model, *arguments), name)

by_keyword = (), {"background": background, "doubled": False, "image": image}
program(Around(lambda out: BaseModelOutputWithPooling(*out)), "keywords.pt2", *by_keyword)
halves = tuple(each.bfloat16() for each in example)
torch._C._freeze_module(jit("trace")(make().bfloat16(), halves)._c).save("frozen.pt")
trace(make().encoder.standardise, "one_input.pt", (image,))

trace(Around(lambda out: out.pooled), "one_output.pt")
trace(Around(lambda out: out.pooled * 1.01), "one_wrong_output.pt")
trace(Around(lambda out: (out.pooled, out.logits)), "swapped.pt")
trace(make().encoder, "encoder.pt")

jit("script")(make(0.5).train()).save("dropout_scripted.pt")
trace(make().train(), "batch_norm_traced.pt")
if hasattr(torch.jit, "optimize_for_inference"):
    torch.jit.optimize_for_inference(jit("script")(make())).save("optimised.pt")

with open_toolchain(sys.executable, 600) as toolchain:
    compiler_cache.share(toolchain.compiler_cache, "cpu")
apart = {"package_constants_in_so": False, "package_constants_on_disk_format": "pickle_weights"}
torch._inductor.aoti_compile_and_package(
    torch.export.export(Around(lambda out: out), *by_keyword),
    package_path="attached.pt2",
    inductor_configs={"compile_threads": 1, **{f"aot_inductor.{key}": value for key, value in apart.items()}},
)
with zipfile.ZipFile("attached.pt2") as old:
    with zipfile.ZipFile("outside.pt2", "w") as new:
        for name in (name for name in old.namelist() if "weight" not in name):
            new.writestr(name.replace("aotinductor/model/", "aotinductor/named/"), old.read(name))
    with zipfile.ZipFile("wrong_weight.pt2", "w") as new:
        for name in old.namelist():
            content = io.BytesIO(old.read(name))
            if name.endswith("weights/weight_0"):
                torch.save(torch.load(content) * 1.01, content := io.BytesIO())
            new.writestr(name, content.getvalue())
"""


@pytest.fixture(scope="module")
def checked(shared_project):
    folder = shared_project.folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder.parent / "inductor-of-check"))
        made = shared_project.python("-c", SCRIPT)
    assert made.returncode == 0, made.stderr
    files = sorted(file.name for file in folder.glob("*.pt*"))
    flags = ["--model=paired.py:model", "--device=cpu", "--batch=2", "--parity-only", "--json=out.json"]
    return {case["artifact"]: case for case in shared_project("check", *files, *flags).result["cases"]}


def remedy(case):
    return "\n".join(finding["remedy"] for finding in case["findings"])


def test_a_program_is_called_by_keyword_after_the_import_that_its_output_needs(checked):
    case = checked["keywords.pt2"]
    assert case["verdict"] == "ok"
    assert "`import transformers.modeling_outputs`" in message(case, "needs_import")


@pytest.mark.parametrize(("file", "words"), [("attached.pt2", "loaded apart"), ("outside.pt2", "holds no weights")])
def test_a_package_gets_its_named_inputs_in_its_own_order_and_the_weights_that_it_lacks(checked, file, words):
    case = checked[file]
    assert case["verdict"] == "ok"
    assert words in message(case, "weights_chosen")
    assert "`import paired`" in message(case, "needs_import")


def test_weights_that_come_with_a_package_are_not_replaced_by_the_models(checked):
    case = checked["wrong_weight.pt2"]
    assert case["verdict"] == "broken"
    assert "wrong_output" in kinds(case)


def test_a_frozen_file_tells_its_precision(checked):
    assert checked["frozen.pt"]["verdict"] == "ok"
    assert checked["frozen.pt"]["precision"] == "bfloat16"


@pytest.mark.parametrize(
    ("file", "flag"),
    [
        ("one_input.pt", "--submodule encoder.standardise"),
        ("one_output.pt", "--output 1."),
        ("encoder.pt", "--submodule encoder."),
    ],
)
def test_a_file_that_holds_something_else_is_not_judged_and_the_flag_is_named(checked, file, flag):
    assert checked[file]["verdict"] is None
    assert flag in remedy(checked[file])


@pytest.mark.parametrize("file", ["one_wrong_output.pt", "swapped.pt"])
def test_a_file_that_only_resembles_some_outputs_stays_broken(checked, file):
    assert checked[file]["verdict"] == "broken"
    assert "training" not in message(checked[file], "wrong_output")


@pytest.mark.parametrize(
    ("file", "layer"), [("dropout_scripted.pt", "dropout"), ("batch_norm_traced.pt", "batch norm")]
)
def test_training_mode_is_named(checked, file, layer):
    case = checked[file]
    said = message(case, "wrong_output")
    assert case["verdict"] == "broken"
    assert "training mode" in said
    assert layer in said
    assert "eval()" in remedy(case)


def test_optimize_for_inference_is_named(checked):
    if "optimised.pt" not in checked:
        pytest.skip("This torch has no optimize_for_inference.")
    case = checked["optimised.pt"]
    assert case["verdict"] == "broken"
    assert "optimize_for_inference" in message(case, "load_failed")
