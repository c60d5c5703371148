"""The string enums of flags, suites and results, and helpers that format numbers and lists."""

import math
from collections.abc import Collection, Sequence
from enum import Enum


class Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Precision(Word):
    FLOAT32 = "float32"
    TF32 = "tf32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"

    @property
    def dtype(self) -> str:
        return "float32" if self is Precision.TF32 else str(self)

    @property
    def floor(self) -> float:
        """The error that always counts as rounding."""
        return {Precision.FLOAT32: 1e-5, Precision.BFLOAT16: 1.6e-2}.get(self, 2e-3)

    @property
    def step(self) -> float:
        """The gap between 1 and the next representable value."""
        return {Precision.FLOAT32: 2.0**-23, Precision.BFLOAT16: 2.0**-7}.get(self, 2.0**-10)

    @property
    def smallest(self) -> float:
        """Below this, hardware may round to zero."""
        return 2.0**-14 if self is Precision.FLOAT16 else 2.0**-124


class Weights(Word):
    SEEDED = "seeded"
    PRETRAINED = "pretrained"
    OWN = "own"
    FILE = "file"


class Verdict(Word):
    OK = "ok"
    SLOW = "slow"
    BROKEN = "broken"
    UNVERIFIABLE = "unverifiable"
    UNAVAILABLE = "unavailable"


RIGHT_VERDICTS = (Verdict.OK, Verdict.SLOW)
"""The verdicts of a case whose answers were all checked, and are right."""


def cosine_text(cosine: float) -> str:
    """Formats a cosine to two figures of its distance from 1, rounded down so a missed budget never looks met."""
    if cosine > 1 - 1e-9:
        return "1"
    places = max(3, math.ceil(-math.log10(1 - cosine)) + 1)
    return f"{math.floor(cosine * 10**places) / 10**places:.{places}f}"


def factor_text(factor: float) -> str:
    """Formats a factor with three significant figures, and no exponent below a million."""
    return f"{float(f'{factor:.3g}'):,g}"


def points_text(share: float) -> str:
    """Formats a share as percentage points with two decimals, never as "-0.00"."""
    return f"{round(100 * share, 2) + 0.0:.2f}"


def listed(names: Sequence[str], most: int) -> str:
    """Joins the first `most` names, and adds a count of the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def shorten_ids(ids: Collection[str]) -> dict[str, str]:
    """Shortens each id by dropping the parts that all of them share. A lone id keeps its model."""
    shared = set.intersection(*({*id.split("/")} for id in ids)) if ids else set()
    return {id: "/".join(part for part in id.split("/") if part not in shared) or id.partition("/")[0] for id in ids}
