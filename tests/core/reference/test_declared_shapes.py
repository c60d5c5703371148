"""Which shapes are tried, of those that a file declares."""

from dataclasses import replace

import pytest
import torch

from fake_launcher import ANSWERS
from vitbench.core.parity.blind_spots import doubts
from vitbench.core.reference.probes import promise
from vitbench.core.reference.probes.declared_shapes import DeclaredShapes
from vitbench.features.ship.worker import guards
from vitbench.formats.program.worker import inspect_program
from vitbench.records.answers import OutputInfo, Varies
from vitbench.records.promise import Axis, Declared
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Precision
from vitbench.worker.probes import Probe
from vitbench.worker.structure import shapes_of

THREE = Axis(3, 3)


def tried(inputs, *shapes, has_guards=False):
    def draw(shape, _=0):
        return Probe("", inputs(*shape), shape[0], shape, shape == (1, (32, 32)), Varies.DRAWN)

    timed = [draw((1, (32, 32))) for _ in range(2)]
    declared = DeclaredShapes([Declared(shapes, None, has_guards)], timed, ["images", "other"], 8, None, 10)
    drawn = list(declared.drawn(draw, []))
    return [timed[0], *drawn, *declared.resized(drawn)]


def images(batch, size):
    return (torch.randn(batch, 3, *size),)


def test_each_free_axis_gets_a_small_an_odd_and_a_large_length_inside_its_range():
    found = tried(images, (Axis(2, 6), THREE, Axis(16, 48), Axis(16)), has_guards=True)
    batches, _, heights, widths = map(set, zip(*(shapes_of(probe.inputs)[0] for probe in found), strict=True))
    assert batches == {1, 2, 3, 6}
    assert heights == {16, 32, 40, 48}
    assert widths == {16, 32, 40, 64}
    assert any(probe.shape[1][0] != probe.shape[1][1] for probe in found)


@pytest.mark.parametrize("width", [Axis(name="side"), Axis(follows=True)])
def test_axes_that_the_file_ties_stay_tied(width):
    found = tried(images, (Axis(1, 1), THREE, Axis(name="side"), width))
    assert len(found) > 3 and all(probe.shape[1][0] == probe.shape[1][1] for probe in found)


def test_one_name_for_unlike_lengths_ties_nothing():
    def with_a_state(batch, size):
        return *images(batch, size), torch.randn(batch, size[0] // 8)

    found = tried(with_a_state, (Axis(name="n"), THREE, Axis(name="h"), Axis(32, 32)), (Axis(name="n"), Axis(name="h")))
    assert {(3, (32, 32)), (1, (64, 32))} <= {probe.shape for probe in found}


def test_images_and_texts_that_are_free_apart_are_tried_and_then_accepted_apart():
    def with_texts(batch, size):
        return *images(batch, size), torch.randint(100, (batch, 7))

    found = tried(with_texts, (Axis(), THREE, Axis(32, 32), Axis(32, 32)), (Axis(), Axis()))
    assert [(1, 3, 32, 32), (3, 7)] in [shapes_of(probe.inputs) for probe in found]
    made = promise.guards_of(found, "float32", 8)
    call = guards.guarded(lambda *_: 1, eval(made.forms, {"Takes": guards.Takes}), eval(made.sides), [""], "cpu")
    assert call(torch.zeros(1, 3, 32, 32), torch.zeros(3, 11, dtype=torch.int64)) == 1
    with pytest.raises(ValueError, match="must"):
        call(torch.zeros(1, 3, 32, 32), torch.zeros(3, 15, dtype=torch.int64))


def test_a_program_tells_its_ranges_and_its_multiples(tmp_path):
    free = {0: torch.export.Dim("batch", max=4), 2: 8 * torch.export.Dim("rows", min=2, max=6)}
    program = torch.export.export(torch.nn.Conv2d(3, 2, 8, 8), images(2, (32, 32)), dynamic_shapes=[free])
    torch.export.save(program, file := str(tmp_path / "model.pt2"))
    ((batch, channels, height, _),) = inspect_program(file, FileFacts()).shapes
    assert [replace(each, name=None) for each in (batch, channels, height)] == [Axis(1, 4), THREE, Axis(16, 48, step=8)]


def test_an_output_that_ties_keep_from_being_compared_is_no_pass():
    answers = replace(ANSWERS, outputs=(*ANSWERS.outputs, OutputInfo("boxes", True, is_compared=False)))
    assert ["'boxes'" in each.message for each in doubts(answers, Precision.FLOAT16)] == [True]
