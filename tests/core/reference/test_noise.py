"""Each value is held to its own noise, and a tie excuses the order of the tied rows and nothing else."""

import copy

import pytest
import torch
from torch import nn

from vitbench.core.reference.answers import answering
from vitbench.core.reference.answers.estimated_noise import NoiseEstimate, with_raised_noise_floor
from vitbench.core.reference.probes.other_values import Comparisons, other_values
from vitbench.records.words import Precision
from vitbench.worker import probes
from vitbench.worker.choices import Choices
from vitbench.worker.drawing import with_changed_images
from vitbench.worker.expected import first_fault
from vitbench.worker.noise import NoiseMeter
from vitbench.worker.probes import EagerCall

FLOAT32, FLOAT16, BFLOAT16 = Precision.FLOAT32, Precision.FLOAT16, Precision.BFLOAT16


class Net(nn.Module):
    def __init__(self, head, width=60):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.layers = head, nn.Sequential(nn.Linear(192, 64), nn.GELU(), nn.Linear(64, width))

    def forward(self, images):
        return self.head(4 * self.layers(images.flatten(1)), images)


def faults(model, precision, change=lambda *outputs: outputs, images=None):
    """For each of some probes, of a twin that computes in a wider type, and whose answer is then changed."""
    dtype = getattr(torch, precision.dtype)
    eager = EagerCall(model := copy.deepcopy(model).to(dtype), "cpu", dtype)
    truth, weights = (
        EagerCall(copy.deepcopy(model).double(), "cpu", torch.float64),
        [p.data for p in model.parameters()],
    )
    wide = torch.float64 if precision is FLOAT32 else torch.float32
    twin = EagerCall(copy.deepcopy(model).to(wide), "cpu", wide)
    meter, found = NoiseMeter(eager, truth, weights, with_changed_images, probes.rounding_of(precision)), []
    for seed in range(6):
        drawn = torch.randn(8, 3, 8, 8, generator=torch.Generator().manual_seed(seed)) if images is None else images
        expected = meter.expected(inputs := (drawn.to(dtype),), eager(inputs), len(drawn))
        answer = change(*(each.to(dtype) if each.is_floating_point() else each for each in twin(inputs)))
        found.append(first_fault([""] * len(answer), answer, expected))
    return found


def boxes_and_scores(values, _):
    found = values.view(-1, 12, 5).sigmoid()
    return torch.cat([640 * found[..., :4], found[..., 4:]], -1)


def one_value_off_by(error):
    def change(found):
        found[3, 7, 4] += error
        return (found,)

    return change


@pytest.mark.parametrize(("precision", "error"), [(FLOAT32, 1e-3), (FLOAT16, 0.2), (BFLOAT16, 0.4)])
def test_one_score_beside_boxes_in_pixels_is_held_to_its_own_noise(precision, error):
    assert not any(faults(Net(boxes_and_scores), precision))
    assert all(faults(Net(boxes_and_scores), precision, one_value_off_by(error)))


@pytest.mark.parametrize("precision", [FLOAT32, FLOAT16, BFLOAT16])
def test_labels_differ_where_rounding_decides_and_nowhere_else(precision):
    model = Net(lambda values, _: (values, values.view(-1, 1000, 3).argmax(-1), values > 0), width=3000)
    assert not any(faults(model, precision))

    def lose_the_clearest(values, labels, signs):
        best = values.view(-1, 3).float().topk(2).values
        labels.view(-1)[(best[:, 0] - best[:, 1]).argmax()] += 1
        return values, labels, signs

    assert all(faults(model, precision, lose_the_clearest))


def test_an_output_that_is_sensitive_on_a_flat_image_excuses_no_other():
    def head(values, images):
        centred = images - images.mean((1, 2, 3), keepdim=True)
        return values, centred / (centred.std() + 1e-9)

    flat = torch.full((2, 3, 8, 8), 0.3)
    assert all(faults(Net(head), FLOAT32, lambda values, other: (values * 1.001, other), flat))


def test_a_float32_model_may_compute_one_output_coarsely_and_another_is_still_held_closely():
    def head(values, _):
        return values, values if values.dtype == torch.float64 else values.bfloat16().float()

    def rounded_another_way(factor):
        return lambda values, coarse: (values * factor, (3 * coarse).bfloat16().float() / 3)

    assert not any(faults(Net(head), FLOAT32, rounded_another_way(1)))
    assert all(faults(Net(head), FLOAT32, rounded_another_way(1.001)))


def best_of(values, _):
    """Rows 0 and 1 tie, as the best of all."""
    rows = values.view(-1, 12, 5)
    scores = torch.cat([rows[:, :1, 4].expand(-1, 2) + 50, rows[:, 2:, 4]], 1)
    scores, places = scores.topk(6)
    return scores, rows.gather(1, places[..., None].expand(-1, -1, 5)), places


@pytest.mark.parametrize(
    ("change", "is_right"),
    [
        (lambda *outputs: [each[:, [1, 0, 2, 3, 4, 5]] for each in outputs], True),
        (lambda *outputs: [each[:, [0, 1, 2, 4, 3, 5]] for each in outputs], False),
        (lambda scores, boxes, places: (scores, boxes[:, [1, 0, 2, 3, 4, 5]], places), False),
        (lambda scores, boxes, places: (scores, boxes[:, [0, 0, 2, 3, 4, 5]], places[:, [0, 0, 2, 3, 4, 5]]), False),
        (lambda scores, boxes, places: (scores, boxes * 1.001, places), False),
    ],
    ids=["tied rows swapped", "others swapped", "boxes without their labels", "one row twice", "boxes off"],
)
def test_a_tie_excuses_the_order_of_its_rows_and_nothing_else(change, is_right):
    assert [fault is None for fault in faults(Net(best_of), FLOAT32, change)] == [is_right] * 6


@pytest.mark.parametrize("taken", range(4))
def test_any_of_the_rows_that_tie_for_the_last_place_may_get_it(taken):
    def head(values, _):
        rows = values.view(-1, 12, 5)
        scores = torch.cat([rows[:, :1, 4].expand(-1, 4) + 50, rows[:, 4:6, 4] + 100, rows[:, 6:, 4]], 1)
        places = scores.topk(3).indices
        if values.dtype == torch.float32:  # The twin.
            places[:, 2] = taken
        return rows.gather(1, places[..., None].expand(-1, -1, 5))

    assert not any(faults(Net(head), FLOAT16))


def test_a_choice_that_rounding_moved_on_one_probe_can_change_on_every_other():
    ever_moved, can_change = set(), []
    for first, second in [([[1.0, 1.0]], [[1.0, 1.0]]), ([[1.0, 2.0]], [[1.0, 2.1]]), ([[1.0, 1.0]] * 2,) * 2]:
        choices = Choices(ever_moved)
        for context, scores in [(choices.noting, first), (choices.holding, first), (choices.holding, second)]:
            with context():
                torch.tensor(scores).topk(1)
        can_change.append(bool(choices.that_can_change()))
    assert can_change == [False, True, True]


def test_with_no_model_a_column_of_scores_is_held_to_its_own_size_and_a_dead_channel_is_not():
    torch.manual_seed(0)
    answers = [
        [boxes_and_scores(torch.randn(1, 60), None).half(), (torch.randn(1, 500) - 2).relu().half()] for _ in range(8)
    ]
    rounding = with_raised_noise_floor(probes.rounding_of(FLOAT16))
    expected = NoiseEstimate(lambda: [(each, None) for each in answers], rounding).expected(
        (answers[0], None), answers[0], 1
    )
    found, features = answers[0]
    assert first_fault("ab", [found * 1.002, features + 1e-3], expected) is None
    assert first_fault("ab", [torch.cat([found[..., :4], 1 - found[..., 4:]], -1), features], expected)


def test_the_truth_moves_to_the_cpu_where_a_gpu_has_no_room():
    class TooLarge(nn.Linear):
        def to(self, device):
            if device != "cpu":
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return self

    truth = answering.Truth(lambda: TooLarge(2, 2), "cuda")
    assert truth((torch.ones(1, 2),))[0].dtype == torch.float64
    assert truth.float64_problem is None
    assert truth.device == "cpu"  # The reference then has the finding `truth_on_cpu`.


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (torch.ones(2, 16, dtype=torch.bool), ["padding in {}"]),
        (torch.zeros(2, 1, 16), ["padding in {}", "masked places in {}"]),
        (torch.ones(2, 8, 8).tril().long(), ["padding in {}", "a flipped first value in {}", "no padding in {}"]),
        (torch.full((2, 4), 40.0), ["values scaled by 0.7 to 1.3 in {}"]),
        (torch.tensor([[49406, *[320] * 6, 49407]]), ["smaller values in {}", "other values in {}"]),
        (torch.zeros(2), ["{} = [1, 1]", "{} = [0, 1]"]),
    ],
)
def test_each_argument_gets_other_values_that_suit_it(argument, words):
    ((place, others),) = other_values((torch.randn(2, 3, 8, 8), argument), 2).items()
    assert place == 1
    assert list(dict.fromkeys(other.words for other in others)) == words
    for _, _, value in others:
        assert value.shape == argument.shape
        assert value.dtype == argument.dtype
        assert argument.is_floating_point() or 0 <= int(value.min()) <= int(value.max()) <= max(1, int(argument.max()))


@pytest.mark.parametrize("side", [2, 3, 7])
def test_padding_is_seen_by_a_model_that_shrinks_its_mask(side):
    ((_, others),) = other_values((torch.randn(1, 3, 96, 96), torch.ones(1, 96, 96, dtype=torch.int64)), 1).items()
    shrunk = [nn.functional.interpolate(mask[None].float(), side) for _, _, mask in others]
    assert all(mask.any() for mask in shrunk)
    assert not all(mask.all() for mask in shrunk)


def test_a_value_that_the_model_looks_for_is_tried():
    labels, comparisons = torch.tensor([[1, 0, 1, 1]]), Comparisons()
    with comparisons:
        torch.cat([labels, labels], 1).float().eq(-1), torch.arange(5, 9).eq(7)
    ((_, others),) = other_values((torch.randn(1, 3, 8, 8), labels), 1, comparisons).items()
    assert [other.words for other in others if other.value.min() < 0 or other.value.max() > 1] == ["{} = [1, 0, 1, -1]"]


def test_a_sigmoid_may_be_off_in_its_tail_wherever_that_is_carried():
    model = Net(lambda values, _: 640 * (values - 12).sigmoid())
    assert not any(faults(model, FLOAT32, lambda boxes: [(boxes / 640 * 2**24).round() * 640 / 2**24]))
    assert all(faults(model, FLOAT32, lambda boxes: [boxes * 1.2]))
