"""Answers some of a reference's probes again, with every module's argument and result."""

import dataclasses
from pathlib import Path

import torch

from vitbench.records.job import ExposureAnswer, ExposureJob
from vitbench.records.manifest import PROBES_FILE, WEIGHTS_FILE, OutputInfo
from vitbench.records.words import Precision
from vitbench.worker import models, probes, taps
from vitbench.worker.probes import Caller
from vitbench.worker.structure import placed


def run(job: ExposureJob) -> ExposureAnswer:
    reference, facts = job.model.reference, job.model.facts
    dtype = models.dtype_of(reference.precision)
    stored = probes.load(job.model.folder)
    chosen = [stored[index] for index in job.probes]

    inputs = placed(chosen[0].inputs, reference.device, dtype)
    found = taps.find_taps(models.load(job.model), inputs, inside_torch_layers=job.inside_torch_layers)
    eager = Caller(
        taps.Exposed(models.load(job.model), found), reference.device, dtype, reference.precision is Precision.TF32
    )
    wide = torch.float64 if facts.float64_problem is None else torch.float32
    truth = Caller(taps.Exposed(models.widened(models.load(job.model), wide), found), reference.device, wide)
    for probe in chosen:
        probe.eager, probe.truth = eager(probe.inputs), truth(probe.inputs)

    sizes = [tensor.numel() for tensor in chosen[0].truth[len(facts.outputs) :]]
    outputs = (
        *facts.outputs,
        *(OutputInfo(tap.module, True, size, 0.0) for tap, size in zip(found, sizes, strict=True)),
    )
    probes.save(
        Path(job.folder, PROBES_FILE), [f"#{index}" for index in range(len(outputs))], probes.scales(chosen), chosen
    )
    Path(job.folder, WEIGHTS_FILE).symlink_to(Path(job.model.folder, WEIGHTS_FILE))
    exposed = dataclasses.replace(facts, outputs=outputs, probes=tuple(facts.probes[index] for index in job.probes))
    return ExposureAnswer(exposed, found)
