"""Pairing a file's inputs with the model's, and a file with a device."""

import zipfile

import pytest
import torch

from vitbench.core.artifacts import calling, device_and_inputs
from vitbench.formats.fx import worker as fx
from vitbench.formats.recognition import recognise
from vitbench.records.errors import Failure
from vitbench.records.user_file import FileFacts, Input, Signature


def inputs(*paths, constants=(), known=True):
    return tuple(
        Input(path if isinstance(path, tuple) else (path,), path not in constants if known else None) for path in paths
    )


ONE = Signature(("x",), inputs(0))
TWO = Signature(("image", "mask", "flag"), inputs(0, 1))
NESTED = Signature(("batch",), inputs((0, "image"), (0, "mask")))


@pytest.mark.parametrize(
    ("own", "tensors", "signature", "sources"),
    [
        (inputs("pixel_values"), 1, ONE, (0,)),
        (inputs("return_dict", "pixel_values", constants=["return_dict"]), 1, ONE, (None, 0)),
        (inputs("return_dict", "pixel_values", known=False), 1, ONE, (0, None)),
        (inputs(0, "mask"), 2, TWO, (0, 1)),
        (inputs("mask", "flag", "image", known=False), 2, TWO, (1, None, 0)),
        (inputs("attention", "image"), 2, TWO, (1, 0)),
        (inputs(("batch", "mask"), ("batch", "image")), 2, NESTED, (1, 0)),
        (inputs("image"), 1, TWO, (0,)),
    ],
)
def test_inputs_are_paired_by_position_or_name(own, tensors, signature, sources):
    assert calling.calling_of(FileFacts(inputs=own, tensors=tensors), "cpu", 1, signature).inputs == sources


@pytest.mark.parametrize(
    ("own", "tensors", "signature"),
    [
        (inputs("a", "b"), 2, TWO),
        (inputs("x", "mask"), 2, ONE),
        (inputs("a", "b", "image", known=False), 2, TWO),
        (inputs("image", "mask", "other", constants=["mask"]), 2, TWO),
    ],
)
def test_no_pairing_is_guessed(own, tensors, signature):
    failure = calling.calling_of(FileFacts(inputs=own, tensors=tensors), "cpu", 1, signature)
    assert isinstance(failure, Failure)
    assert failure.cause.blameless
    assert "--model" in failure.remedy


@pytest.mark.parametrize(
    ("saved_on", "device", "move_from"),
    [("cuda:0", "cuda", None), ("cuda:1", "cuda:1", None), ("cuda:1", "cuda", "cuda:1"), ("cpu", "cuda", "cpu")],
)
def test_a_file_is_moved_only_where_it_must_be(saved_on, device, move_from):
    assert calling.calling_of(FileFacts(saved_on=saved_on), device, 1, None).move_from == move_from


def test_a_program_from_a_gpu_that_is_not_here_is_not_blamed():
    facts = FileFacts(device="cuda", saved_on="cuda:3", loads_only_where_saved=True)
    assert device_and_inputs.other_device(facts, "cuda", None) is None
    assert "cuda:3" in device_and_inputs.other_device(facts, "cuda", "There is no cuda:3").reason


def test_a_file_from_another_kind_of_accelerator_is_moved_to_the_cpu(tmp_path):
    module, file = torch.fx.symbolic_trace(torch.nn.Linear(2, 2)), tmp_path / "mps.pt"
    torch.save(module, tmp_path / "cpu.pt")
    with zipfile.ZipFile(tmp_path / "cpu.pt") as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"\x03\0\0\0cpu", b"\x03\0\0\0mps"))
    facts = recognise(str(file)).facts
    loaded = fx.load(str(file), "cpu", calling.calling_of(facts, "cpu", 1, None))
    assert facts.saved_on == "mps"
    assert device_and_inputs.devices_for(facts) == []
    assert torch.equal(loaded(torch.ones(2)), module(torch.ones(2)))
