"""Where a failure is torch's own, no remedy blames the model."""

from pathlib import Path

import pytest

from vitbench.core.findings import failures
from vitbench.records.launch import Observation, Stage
from vitbench.records.manifest import ArtifactManifest, Attempt, Hardware, Step
from vitbench.system import diagnosis

NO_CODECACHE = "AttributeError: module 'torch._inductor' has no attribute 'codecache'"
INTERNAL = 'RuntimeError: ok INTERNAL ASSERT FAILED at "/pytorch/ir.cpp":12, please report a bug to PyTorch.'


def raised(message, *frames):
    """Each frame is a file of torch's with its function, or the model's own."""
    places = [(frame or "mine.py forward").split() for frame in frames]
    trace = "".join(
        f'  File "{"/env/lib/python3.11/site-packages/" * (file != "mine.py")}{file}", line 1, in {function}\n'
        for file, function in places
    )
    return diagnosis.raised({"message": message, "trace": trace}, Path(), ["mine.py"])


def remedy(failure, step=Step.EXPORT, fell_back=False):
    attempts = (Attempt("export", 1, step, failure), *[Attempt("draft_export", 1)] * fell_back)
    manifest = ArtifactManifest("", "", "2.10.0", Hardware((), None), attempts, "model.pt2" if fell_back else None)
    return failures.export_outcome(manifest, "aoti").findings[0].remedy


TORCHS = [
    raised(NO_CODECACHE, "torch/export/pt2_archive/_package.py _load_aoti"),
    raised(INTERNAL, None, "torch/nn/functional.py linear"),
    raised("ModuleNotFoundError: No module named 'torch._inductor.kernel'", "torch/export/_trace.py _export"),
    raised("ImportError: cannot import name 'a' from 'torch._dynamo' (x.py)", None, "torch/fx/passes/x.py <module>"),
    raised("InductorError: LoweringException: data-dependent KeyError: 3", "torch/_inductor/graph.py run"),
    raised("AssertionError: ", None, "torch/_functorch/aot_autograd.py create"),
]


@pytest.mark.parametrize("failure", TORCHS, ids=lambda failure: failure.reason[:30])
def test_torchs_own_fault_is_called_so_wherever_it_is_met(failure):
    remedies = [
        *(remedy(failure, step) for step in Step),
        remedy(failure, fell_back=True),
        failures.python_load_finding(failure, "aoti").remedy,
        failures.launch_finding(Observation(Stage.LOAD), failure, is_eager=False).remedy,
        failures.eager_finding(failure).remedy,
    ]
    assert [each for each in remedies if "The fault is torch's" not in each] == []


@pytest.mark.parametrize("failure", [raised(NO_CODECACHE), raised("KeyError: 3", None), diagnosis.ended(-11, "")])
def test_a_package_that_runs_in_cpp_and_fails_in_python_never_blames_the_model(failure):
    assert "torch's Python loader" in remedy(failure, Step.PYTHON_LOAD)


@pytest.mark.parametrize("failure", [raised("KeyError: 3", "torch/export/_trace.py f"), diagnosis.ended(-11, "")])
def test_the_model_is_not_to_be_rewritten_where_none_of_its_lines_is_known(failure):
    assert "another torch release" in remedy(failure)


@pytest.mark.parametrize(
    "failure",
    [
        raised("AttributeError: module 'torch' has no attribute 'nope'", None, "torch/__init__.py __getattr__"),
        raised("ModuleNotFoundError: No module named 'torch._six'", None),
        raised("AssertionError: Input height doesn't match model", None, "torch/__init__.py _assert"),
        raised("AssertionError: Mutating module attribute n during export.", None, "torch/_functorch/x.py f"),
    ],
    ids=lambda failure: failure.reason[:30],
)
def test_the_models_fault_in_the_same_words_is_not_torchs(failure):
    assert "torch's" not in remedy(failure)
