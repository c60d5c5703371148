"""The file that holds what is expected on one probe. cpp/core/probes.cpp reads it too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vitbench.worker.expected import Expected


@dataclass(frozen=True)
class NoiseSoFar:
    """What is needed to go on measuring a probe's noise in another process."""

    runs: int
    sums: Sequence[torch.Tensor | None]
    """For each output, the root of the sum of the squared errors, or for labels whether any has differed."""
    has_a_sigmoid: bool


@dataclass(frozen=True)
class ProbeAnswers:
    expected: Sequence[Expected | None]
    so_far: NoiseSoFar | None = None
    """None where the noise is complete. Otherwise the noise in `expected` is only a lower bound."""
    float64_problem: str | None = None
    """Why the truth is float32, if it is."""
    cache_file: str | None = None
    """Where the cache keeps a copy."""

    @property
    def sums(self) -> list[Expected | None]:
        """The sums so far, in the form that `NoiseMeter` adds to."""
        assert self.so_far is not None
        return [
            due and due._replace(noise=sums.to(torch.float32 if sums.is_floating_point() else torch.bool, copy=True))
            if sums is not None
            else None
            for due, sums in zip(self.expected, self.so_far.sums, strict=True)
        ]


def as_stored(expected: Sequence[Expected | None]) -> list[dict[str, Any] | None]:
    return [due and {**due._asdict(), "noise": _narrowed(due.noise)} for due in expected]


def _narrowed(noise: torch.Tensor | None) -> torch.Tensor | None:
    """The noise needs few digits, and bfloat16 has the range of float32."""
    return noise.bfloat16() if noise is not None and noise.is_floating_point() else noise


def rounded(answers: ProbeAnswers) -> ProbeAnswers:
    """With the noise as a launch will read it from the file."""
    return replace(answers, expected=[due and due._replace(noise=_narrowed(due.noise)) for due in answers.expected])


def write(file: Path, answers: ProbeAnswers) -> None:
    """It replaces the file in one step. A link is replaced too, and the file that it leads to is left alone."""
    content: dict[str, Any] = {"outputs": as_stored(answers.expected)}
    if (so_far := answers.so_far) is not None:
        content["noise_so_far"] = {**vars(so_far), "sums": [_narrowed(sums) for sums in so_far.sums]}
    content |= {key: value for key in ("float64_problem", "cache_file") if (value := getattr(answers, key))}
    partial = file.with_name(f"{file.name}.partial-{os.getpid()}")
    try:
        with partial.open("wb") as stream:  # Given a path, torch would write its name into the file.
            torch.save(content, stream)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def read(file: Path) -> ProbeAnswers:
    content = torch.load(file, weights_only=True, mmap=True)
    return ProbeAnswers(
        [due and Expected(**due) for due in content["outputs"]],
        NoiseSoFar(**content["noise_so_far"]) if "noise_so_far" in content else None,
        content.get("float64_problem"),
        content.get("cache_file"),
    )
