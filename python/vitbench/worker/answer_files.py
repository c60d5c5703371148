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
    """For each output, this is the root of the summed squared errors, or for labels whether any run has differed."""
    has_a_sigmoid: bool


@dataclass(frozen=True)
class ProbeAnswers:
    expected: Sequence[Expected | None]
    so_far: NoiseSoFar | None = None
    """It is None once the noise is fully measured. Until then, the noise in `expected` is only a lower bound."""
    float64_problem: str | None = None
    """The reason why the truth was computed in float32, if it was."""
    cache_file: str | None = None
    """The path of the cached copy of this file."""

    @property
    def sums(self) -> list[Expected | None]:
        """Returns the expected outputs with the error sums as their noise, in the form that `NoiseMeter` adds to."""
        assert self.so_far is not None
        return [
            output
            and output._replace(noise=sums.to(torch.float32 if sums.is_floating_point() else torch.bool, copy=True))
            if sums is not None
            else None
            for output, sums in zip(self.expected, self.so_far.sums, strict=True)
        ]


def as_stored(expected: Sequence[Expected | None]) -> list[dict[str, Any] | None]:
    """Converts the expected outputs to plain dicts for `torch.save`, with floating noise in bfloat16."""
    return [output and {**output._asdict(), "noise": _noise_as_bfloat16(output.noise)} for output in expected]


def _noise_as_bfloat16(noise: torch.Tensor | None) -> torch.Tensor | None:
    """The noise needs few digits, and bfloat16 has the range of float32."""
    return noise.bfloat16() if noise is not None and noise.is_floating_point() else noise


def rounded(answers: ProbeAnswers) -> ProbeAnswers:
    """Returns the answers with their noise rounded to bfloat16, as a launch will read it from the file."""
    return replace(
        answers,
        expected=[output and output._replace(noise=_noise_as_bfloat16(output.noise)) for output in answers.expected],
    )


def write(file: Path, answers: ProbeAnswers) -> None:
    """Replaces the file atomically. If it is a link, the link is replaced and its target is left alone."""
    content: dict[str, Any] = {"outputs": as_stored(answers.expected)}
    if (so_far := answers.so_far) is not None:
        content["noise_so_far"] = {**vars(so_far), "sums": [_noise_as_bfloat16(sums) for sums in so_far.sums]}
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
        [output and Expected(**output) for output in content["outputs"]],
        NoiseSoFar(**content["noise_so_far"]) if "noise_so_far" in content else None,
        content.get("float64_problem"),
        content.get("cache_file"),
    )
