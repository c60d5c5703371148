"""Faults that one comparison of one answer does not show, and faults in outputs of mixed scale.

These lists too were fixed before anything was scored.
"""

import math

import torch

from faults.rewrites import around


def zeroes_its_input(module, x, example, memory):
    answer = module(x)
    x.zero_()
    return answer


def nudges_its_input(module, x, example, memory):
    answer = module(x)
    x.view(-1)[-1] += 1
    return answer


def from_a_pool(buffers):
    def call(module, x, example, memory):
        answer, memory["calls"] = module(x), memory.get("calls", 0) + 1
        return memory.setdefault(memory["calls"] % buffers, torch.empty_like(answer)).copy_(answer)

    return around(call)


def every_hundredth(factor):
    def call(module, x, example, memory):
        memory["calls"] = memory.get("calls", 0) + 1
        return module(x) * (factor if memory["calls"] % 100 == 0 else 1)

    return around(call)


def only_where(holds, wrong):
    return around(lambda module, x, *_: module(wrong(x) if holds(x.float()) else x))


SIDE_EFFECTS = {
    "input zeroed": around(zeroes_its_input),
    "one input value changed": around(nudges_its_input),
    "one output buffer": from_a_pool(1),
    "a pool of three output buffers": from_a_pool(3),
}
RARE = {"NaN in one call of 100": every_hundredth(math.nan), "20% off in one call of 100": every_hundredth(1.2)}
ON_PLAIN_IMAGES = {
    "NaN on a flat image": only_where(lambda x: x.std() == 0, lambda x: x * math.nan),
    "a dark image brightened": only_where(lambda x: x.max() < -1, lambda x: x + 1),
    "a bright image dimmed": only_where(lambda x: x.min() > 1, lambda x: x - 1),
}


class MixedScale(torch.nn.Module):
    """A family's own output, and five made from it."""

    def __init__(self, vit, side):
        super().__init__()
        self.vit, self.image_size = vit, side

    def forward(self, x):
        own = self.vit(x)
        scores = own[:, :60] / own.std(-1, keepdim=True)
        found = (2 * scores).unflatten(-1, (10, 6)).sigmoid()
        return (
            own,
            (3 * scores).softmax(-1),
            torch.cat([scores[:, :50], torch.full_like(scores[:, 50:], -1e4)], -1),
            torch.cat([600 * found[..., :4], found[..., 4:]], -1),
            torch.cat([1e3 * scores[:, :6], scores[:, 6:]], -1),
            x[:, :, 0].clone(),
        )


def in_output(index, change):
    def call(module, x, *_):
        outputs = list(module(x))
        outputs[index] = change(outputs[index], x)
        return tuple(outputs)

    return around(call)


def scaled(where, factor):
    return lambda values, x: torch.where(where(values), values * factor, values)


def columns_from(first):
    return lambda values: torch.arange(values.shape[-1]) >= first


SMALL_VALUES = {
    "probabilities under 0.01": (1, lambda values: values < 0.01),
    "logits beside a mask": (2, lambda values: values > -1e3),
    "scores beside boxes": (3, columns_from(4)),
    "values beside loud ones": (4, columns_from(6)),
}
OF_MIXED_SCALE = {
    f"{name} {how}": in_output(index, scaled(where, factor))
    for name, (index, where) in SMALL_VALUES.items()
    for how, factor in (("zeroed", 0), ("5% off", 1.05))
}
VIEW_OF_INPUT = {"a view of the input": in_output(5, lambda values, x: x[:, :, 0])}
