"""Asks the model what its arguments are called."""

import dataclasses
import inspect
from itertools import takewhile

import torch

from vitbench.records.answers import Origin
from vitbench.records.case import Reference
from vitbench.records.job import SignatureJob
from vitbench.records.user_file import Input, Signature
from vitbench.worker import arguments, models, probes


def run(job: SignatureJob) -> Signature:
    values = arguments.of_call(probes.load(job.model.folder)[0].inputs)
    return Signature(
        _names(job.model.reference) if job.model.facts.answers.origin is Origin.MODEL else (),
        tuple(Input(path, isinstance(value, torch.Tensor)) for path, value in values),
    )


def _names(reference: Reference) -> tuple[str, ...]:
    unwrapped = dataclasses.replace(reference, model=dataclasses.replace(reference.model, outputs=()))
    parameters = inspect.signature(models.construct(unwrapped, with_weights=False).module.forward).parameters
    named = takewhile(lambda each: each.kind is not each.VAR_POSITIONAL, parameters.values())
    return tuple(each.name for each in named)
