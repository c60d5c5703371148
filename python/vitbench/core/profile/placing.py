"""Finds the module of each step that a file does not name, from the order of eager's operators.

Matrix products, convolutions and attention survive every compiler, and mostly keep their order. They are matched
with eager's. Whatever lies between two of them belongs to a module that eager runs between the same two.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from vitbench.records.profile import DIRECT_PRODUCT, GENERATED_CODE, RESOLVING, Profile, ProfileStep

_FAMILIES = {
    "attention": re.compile(r"scaled_?dot_?product|attention", re.IGNORECASE),
    "convolution": re.compile(r"conv(\dd|olution|integer|$)", re.IGNORECASE),
    "product": re.compile(
        r"linear(?<!quantizelinear)|matmul|gemm|fullyconnected|einsum|(::|add|add?b|b|_)mm", re.IGNORECASE
    ),
}


def family_of(step: ProfileStep) -> str | None:
    return next((family for family, pattern in _FAMILIES.items() if pattern.search(step.operator)), None)


def placed(profile: Profile) -> list[ProfileStep]:
    """Returns the case's steps. They stay without a module only if none of them can be matched with eager's."""
    steps, eager = list(profile.steps), profile.eager_steps
    if all(step.module is not None for step in steps) or not (matches := _matches(steps, eager)):
        return steps
    for index, eager_index in matches:
        if steps[index].operator == DIRECT_PRODUCT:
            _extend_product(steps, index, eager[eager_index])
    for (start, eager_start), (end, eager_end) in pairwise([(-1, -1), *matches, (len(steps), len(eager))]):
        between = eager[eager_start + 1 : eager_end]
        by_operator = {step.operator: step.module for step in between}
        costliest = max(between, key=lambda step: step.time_us, default=None)
        for index in range(start + 1, min(end + 1, len(steps))):
            if steps[index].module is None:
                likely = by_operator.get(steps[index].operator, costliest.module if costliest else None)
                module = eager[eager_end].module if index == end else likely
                steps[index] = replace(steps[index], module=module, is_inferred=module is not None)
    return steps


def _extend_product(steps: list[ProfileStep], index: int, in_eager: ProfileStep) -> None:
    """Gives a product whose end is not seen as much of the next gap as eager's takes, for both call the same kernel.

    In another dtype they do not, and it gets the whole gap.
    """
    eager_us = in_eager.time_us if steps[index].dtype == in_eager.dtype else math.inf
    following = takewhile(
        lambda place: steps[place].operator in (GENERATED_CODE, RESOLVING), range(index + 1, len(steps))
    )
    if (gap := max(following, key=lambda place: steps[place].time_us, default=None)) is not None:
        taken_us = min(eager_us, steps[gap].time_us) if steps[gap].operator == GENERATED_CODE else 0
        steps[index] = replace(steps[index], time_us=steps[index].time_us + taken_us)
        steps[gap] = replace(steps[gap], time_us=steps[gap].time_us - taken_us)


def _matches(steps: Sequence[ProfileStep], eager: Sequence[ProfileStep]) -> list[tuple[int, int]]:
    """Returns the indexes of the longest common subsequence of both sides' heavy operators.

    difflib takes the longest run first, which in a model of equal blocks can pair a block with its neighbour.
    """
    left, right = (
        [(index, family, step) for index, step in enumerate(side) if (family := family_of(step))]
        for side in (steps, eager)
    )
    best: list[tuple[tuple[int, int], ...]] = [()] * (len(right) + 1)
    for index, family, step in left:
        row = [best[0]]
        for column, (eager_index, eager_family, other) in enumerate(right):
            has_its_width = family != "product" or None in (step.width, other.width) or step.width == other.width
            is_alike = family == eager_family and has_its_width and step.module in (None, other.module)
            options = [best[column + 1], row[-1], *([(*best[column], (index, eager_index))] if is_alike else [])]
            row.append(max(options, key=len))
        best = row
    return list(best[-1])
