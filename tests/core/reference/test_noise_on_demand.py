"""A float32 probe starts with a lower bound on its noise, and gets more runs only while an answer fails under it."""

import functools

import pytest
import torch

import in_process
from driving import MODELS
from in_process import judged
from vitbench import models
from vitbench.core import more_noise
from vitbench.core.checks.verdicts import judge
from vitbench.core.parity.worker import noise
from vitbench.records.case import Dynamic
from vitbench.records.errors import Cause, Failure
from vitbench.records.limits import NOISE_RUNS
from vitbench.records.noise import NoiseJob
from vitbench.records.words import Precision
from vitbench.worker import probes


def made(folder, **options):
    return in_process.reference_of(f"{MODELS}/tiny.py:vit", folder, kwargs=(("classes", "4000"),), **options)


def runs_of(model):
    every = (probes.answers_of(model.folder, probe).so_far for probe in probes.load(model.folder))
    return [NOISE_RUNS if so_far is None else so_far.runs for so_far in every]


@pytest.fixture
def stored(tmp_path):
    return made(tmp_path)


@pytest.fixture
def launched(native, stored):
    """Puts a function of the model and its images through the core."""
    return lambda function: in_process.launched(native, stored, functools.partial(function, models.load(stored)))


def other_rounding(model, images):
    """A few times as far from eager as another rounding of the pixels takes it."""
    return model(images) + 8 * (model(images * 3 / 3 * 7 / 7) - model(images))


def wrong_in_the_dark(error):
    return lambda model, images: model(images) + error * (images.max() < -1)


def test_only_the_first_probe_starts_with_its_full_noise_and_eagers_own_bits_need_no_more(stored, launched):
    assert judged(launched(lambda model, images: model(images))).verdict == "ok"
    assert runs_of(stored) == [NOISE_RUNS] + [0] * 19


def test_a_right_file_that_rounds_otherwise_gets_the_runs_that_it_needs(stored, launched):
    evidence = launched(other_rounding)
    assert judge(evidence, None).verdict is None
    assert judged(evidence).verdict == "ok"
    assert 0 < sum(runs_of(stored)[1:]) < 19 * NOISE_RUNS


def test_a_file_that_is_plainly_wrong_pays_for_one_probe_at_most(stored, launched):
    assert (
        "Wrong on 20 of 20 probes" in judged(launched(lambda model, images: model(images) * 1.01)).findings[0].message
    )
    assert sum(runs_of(stored)) == NOISE_RUNS
    judgement = judged(launched(wrong_in_the_dark(1e-3)))
    assert judgement.verdict == "broken"
    assert "Wrong on a black image, a dark image" in judgement.findings[0].message
    assert sum(runs_of(stored)) == 2 * NOISE_RUNS


def test_an_answer_that_was_wrong_once_is_not_forgotten(launched):
    dark_calls = []

    def wrong_once(model, images):
        dark_calls.extend([None] * bool(images.max() < -1))
        return model(images) + 1e-3 * (len(dark_calls) == 1)

    assert judged(launched(wrong_once)).verdict == "broken"


def test_without_the_noise_that_it_needs_a_file_is_neither_right_nor_wrong(launched):
    evidence = more_noise.measure_where_undecided(
        launched(wrong_in_the_dark(1e-3)), lambda job: Failure(Cause.RAISED, "No module")
    )
    judgement = judge(evidence, None)
    assert judgement.verdict is None
    assert "No module" in judgement.findings[0].message


def test_a_model_that_has_changed_since_cannot_pass_its_change_off_as_noise(launched, monkeypatch):
    evidence = launched(wrong_in_the_dark(1e-3))
    call = probes.EagerCall.raw
    monkeypatch.setattr(probes.EagerCall, "raw", lambda *arguments: call(*arguments) + 1e-3)
    assert judged(evidence).verdict == "broken"


def test_the_lower_bound_lies_below_the_full_noise(stored):
    def noises():
        return [probes.expected_of(stored.folder, probe)[0].noise for probe in probes.load(stored.folder)]

    bounds = noises()
    noise.measured(NoiseJob(stored, 1, to_complete=tuple(range(20))))
    assert runs_of(stored) == [NOISE_RUNS] * 20
    assert all((bound <= full).all() for bound, full in zip(bounds, noises(), strict=True))
    assert not all(map(torch.equal, bounds, noises()))


def test_half_precision_gets_its_full_noise_at_once(tmp_path):
    assert set(runs_of(made(tmp_path, precision=Precision.BFLOAT16))) == {NOISE_RUNS}


@pytest.mark.parametrize(("batch", "drawn", "plain"), [(1, [1] * 4, 1), (8, [8, 8], 1)])
def test_images_at_other_batches_count_and_plain_images_take_the_smallest(tmp_path, batch, drawn, plain):
    every = made(tmp_path, batch=batch, dynamic=Dynamic(batch=(1, 8))).facts.answers.probes
    assert [probe.images for probe in every if probe.varies == "drawn"] == drawn
    assert [probe.images for probe in every if probe.varies == "plain"] == [plain] * 4
    assert sum(probe.images for probe in every if probe.varies != "plain") >= 16
