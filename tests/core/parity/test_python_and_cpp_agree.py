"""The C++ core measures the answers of launches, and Python measures them for `explain` and for generated scripts.

The two must give the same figures, and must pick the same outputs for `--output`.
"""

import json
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vitbench.worker import answer_files, loading, probes
from vitbench.worker.expected import Expected, arranged, deviations
from vitbench.worker.structure import flatten

SPECIAL_VALUES = (float("nan"), float("inf"), -float("inf"), 0.0)


@pytest.fixture(scope="module")
def measure_in_cpp(native, tmp_path_factory):
    sys.path.append(str(native.folder))
    import _vitbench_core

    def measure(result, expected, **job):
        folder = tmp_path_factory.mktemp("launch")
        answer_files.write(folder / "answers.pt", answer_files.ProbeAnswers(expected))
        probe = probes.Probe("", (torch.zeros(1),), 1, (1, (1, 1)), timed_shape=True, answers="answers.pt")
        names = [f"output{index}" for index in range(len(expected))]
        probes.save(folder / "probes.pt", names, [1.0] * len(expected), [probe])
        job |= {"format": "fx", "probes": "probes.pt", "mode": "load", "answers": "lines"}
        (folder / "job.json").write_text(json.dumps(job))
        _vitbench_core.launch(str(folder / "job.json"), lambda: lambda _: result, flatten)
        lines = map(json.loads, (folder / "lines").read_text().splitlines())
        outputs = next(line for line in lines if line["event"] == "check")["outputs"]
        return [output["distance"] for output in outputs]

    return measure


def expectation(truth, images, *, row_axis=-1, stride=1, ties=None):
    kept = arranged(truth, images, row_axis, stride).contiguous()
    noise = (torch.rand(kept.shape) + 0.1).bfloat16() if truth.is_floating_point() else torch.rand(kept.shape) < 0.3
    return Expected(tuple(truth.shape), str(truth.dtype).removeprefix("torch."), kept, noise, row_axis, ties, stride)


@given(
    seed=st.integers(0, 10_000),
    images=st.integers(1, 3),
    rows=st.integers(1, 6),
    columns=st.integers(1, 300),
    stride=st.integers(1, 3),
    has_ties=st.booleans(),
    special=st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from(SPECIAL_VALUES)), max_size=3),
    wrong_shape=st.booleans(),
)
def test_both_measure_the_same_distance(
    measure_in_cpp, seed, images, rows, columns, stride, has_ties, special, wrong_shape
):
    torch.manual_seed(seed)
    truth = [10 * torch.randn(images, rows, columns), torch.randint(3, (images, rows))]
    order = torch.randperm(rows) if has_ties else torch.arange(rows)
    answer = [
        (truth[0] + torch.randn_like(truth[0]))[:, order],
        (truth[1] + (torch.rand(images, rows) < 0.2))[:, order],
    ]
    for in_truth, in_answer, value in special:
        place = tuple(int(torch.randint(side, ())) for side in truth[0].shape)
        for tensor in [truth[0]] * in_truth + [answer[0]] * in_answer:
            tensor[place] = value
    if wrong_shape:
        answer[1] = answer[1][..., None]
    ties = torch.randint(3, (images, rows)).sort().values if has_ties else None
    layout = {"row_axis": 1, "ties": ties} if has_ties else {}
    expected = [expectation(truth[0], images, stride=stride, **layout), expectation(truth[1], images, **layout)]

    for in_cpp, in_python in zip(measure_in_cpp(answer, expected), deviations(answer, expected), strict=True):
        assert (in_cpp is None) == (in_python is None)
        if in_cpp is not None:
            assert in_cpp["mismatches"] == in_python.mismatches
            assert in_cpp["rms"] == pytest.approx(in_python.rms, rel=1e-4)
            assert in_cpp["worst"] == pytest.approx(in_python.worst, rel=1e-4)


@given(
    order=st.permutations(["a", "b", "c"]),
    kept=st.lists(st.integers(0, 2), min_size=1, max_size=2, unique=True),
    has_the_models_names=st.booleans(),
)
def test_both_pick_the_same_outputs(measure_in_cpp, order, kept, has_the_models_names):
    names = ["a", "b", "c"]
    result = {name if has_the_models_names else name.upper(): torch.full((1, 1), float(ord(name))) for name in order}
    answers = SimpleNamespace(all_outputs=names, kept_outputs=kept, outputs=[SimpleNamespace(name=i) for i in kept])
    loadable = SimpleNamespace(
        may_return_all_outputs=True, model=SimpleNamespace(facts=SimpleNamespace(answers=answers))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load", lambda _: lambda: result)
        picked_in_python = loading.load_with_kept_outputs(loadable)().values()

    expected = [expectation(output, 1) for output in picked_in_python]
    distances = measure_in_cpp(result, expected, all_outputs=names, kept_outputs=kept)
    assert [distance["max_abs_error"] for distance in distances] == [0] * len(kept)
