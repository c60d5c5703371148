"""Which code is the user's own, and whose an error is."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from vitbench.core.findings.failures import reference_outcome
from vitbench.core.reference import identity
from vitbench.records.errors import Cause, Failure
from vitbench.records.manifest import ReferenceManifest
from vitbench.worker.dependencies import library_folders


def test_libraries_on_an_added_path_are_not_the_users_and_code_beside_them_is(tmp_path, monkeypatch):
    (record := tmp_path / "mixed/zoo-1.0.dist-info/RECORD").parent.mkdir(parents=True)
    record.write_text("zoo/__init__.py,,\nsix.py,,\n../../bin/zoo,,\n")
    monkeypatch.setattr(sys, "path", [*sys.path, *(str(tmp_path / each) for each in ("site-packages", "mixed", "src"))])
    names = ["site-packages/numpy/ma.py", "mixed/zoo/vit.py", "mixed/six.py", "mixed/zoo_of_mine.py", "src/models.py"]
    assert [str(Path(tmp_path, name)).startswith(library_folders()) for name in names] == [True] * 3 + [False] * 2


class Touchy:
    def __getattribute__(self, name):
        raise RuntimeError("Working outside of a request.")


def test_any_value_has_a_digest_and_a_mask_counts():
    def digest(value):
        return identity.of(torch.nn.Identity(), value, None).inputs

    values = [np.ma.masked, Touchy(), np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0])]
    assert len({digest(value) for value in values}) == len(values)


OURS = '  File "vitbench/core/reference/identity.py", line 1, in of\n    {}\n'
IN_NUMPY = '  File "numpy/ma/core.py", line 1, in filled\n    result = 1\n'
IN_A_CALL = '  File "torch/nn/modules/module.py", line 1, in _call_impl\n    return forward_call()\n'


@pytest.mark.parametrize(
    ("detail", "where", "verdict", "said"),
    [
        (OURS.format("value.tobytes()") + IN_NUMPY, None, None, "a fault in vitbench"),
        (OURS.format("value.tobytes()"), None, None, "a fault in vitbench"),
        (OURS.format("module(x)") + IN_A_CALL, None, "unverifiable", "none of the model's lines"),
        (OURS.format("raise TypeError(no_tensor)"), None, "unverifiable", "none of the model's lines"),
        (OURS.format("factory()") + IN_NUMPY, "models.py:3: fill()", "unverifiable", "the model's own code"),
    ],
)
def test_an_error_is_the_models_only_with_a_frame_of_the_models(detail, where, verdict, said):
    failure = Failure(Cause.RAISED, "AttributeError: no", where, detail=detail)
    found = reference_outcome(ReferenceManifest("", (8, 8), None, failure))
    assert found.verdict == verdict
    assert said in found.findings[0].remedy
