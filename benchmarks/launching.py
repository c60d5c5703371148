"""Exports one TorchScript file, and plays rounds of vitbench's own with it."""

import contextlib
import functools
import math
import os
import statistics
import sys

from vitbench.flows.entrants import entrants_of, stored_evidence
from vitbench.host import machine, nvml, rounds
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.job import Mode
from vitbench.records.launch import Seating

DEVICE = "cuda" if nvml.gpus() else "cpu"
# qualify.py sets it to try the benchmarks themselves, on the simulated GPU.
REHEARSAL_MODEL = os.environ.get("VITBENCH_REHEARSAL_MODEL")
# On a CPU the model is cut down, so that a call at batch 1 takes a few milliseconds there too.
MODEL = (
    [REHEARSAL_MODEL or "vit_base_patch16_224", "--precision=float16"]
    if DEVICE == "cuda"
    else ["vit_tiny_patch16_224", "--size=64", "--model-kwargs=depth=6"]
)


def repeats(count):
    return 1 if REHEARSAL_MODEL else count


@contextlib.contextmanager
def launcher_of(project, model, batch):
    exported = project("export", *model, f"--batch={batch}", "--format=torchscript", f"--device={DEVICE}", "--strict")
    assert exported.code == 0, exported.out + exported.err
    store = ArtifactStore(project.folder / "artifacts")
    with store.reading() as plan, open_toolchain(sys.executable, 600, project.folder) as toolchain:
        (cases,) = stored_evidence(store, plan.cases)
        yield entrants_of(store, toolchain, cases, threads=1)[1].launcher


def arguments_of(launcher):
    """What a peer needs to call the same file."""
    reference = launcher.model.reference
    return [*map(str, (launcher.artifact, DEVICE, reference.precision, reference.batch, launcher.model.survey.size[0]))]


def starter(launcher):
    return functools.partial(launcher.start, Mode.TIME, brief=True)


def a_round(**starters):
    venue = rounds.Venue(machine.cores()[-1:], machine.cores())
    (group,) = rounds.play(starters, [], venue, Seating.TOGETHER).groups
    assert [record.failure for record in group.values()] == [None] * len(starters)
    return list(group.values())


def rms_percent(log_ratios):
    return 100 * math.sqrt(statistics.fmean(ratio**2 for ratio in log_ratios))
