"""Exports one TorchScript file, and takes rounds of vitbench's own with it."""

import contextlib
import functools
import math
import os
import statistics
import sys
from collections import namedtuple

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.artifacts.stored_cases import ready_to_launch, stored_evidence
from vitbench.core.launching import rounds
from vitbench.core.launching.launcher import Launcher
from vitbench.records.job import Mode
from vitbench.records.launch import Grouping
from vitbench.system import machine, nvml
from vitbench.system.progress import Silent
from vitbench.system.toolchain import open_toolchain

DEVICE = "cuda" if nvml.gpus() else "cpu"
# qualify.py sets it to try the benchmarks themselves, on the simulated GPU.
REHEARSAL_MODEL = os.environ.get("VITBENCH_REHEARSAL_MODEL")
# On a CPU the model is cut down, so that a call at batch 1 takes a few milliseconds there too.
MODEL = (
    [REHEARSAL_MODEL or "vit_base_patch16_224", "--precision=float16"]
    if DEVICE == "cuda"
    else ["vit_tiny_patch16_224", "--size=64", "--model-kwargs=depth=6"]
)
WHOLE_MODEL = MODEL if DEVICE == "cuda" else ["vit_tiny_patch16_224"]


Launchable = namedtuple("Launchable", ["launcher", "loadable"])


def repeats(count):
    return 1 if REHEARSAL_MODEL else count


@contextlib.contextmanager
def launcher_of(project, model, batch):
    exported = project("export", *model, f"--batch={batch}", "--format=torchscript", f"--device={DEVICE}", "--strict")
    assert exported.code == 0, exported.out + exported.err
    store = ArtifactStore(project.folder / "artifacts")
    with store.reading() as plan, open_toolchain(sys.executable, 600, project.folder) as toolchain:
        (cases,) = ready_to_launch(store, toolchain, stored_evidence(store, plan.cases), Silent())
        yield Launchable(Launcher([toolchain]), cases[1].loadable)


def arguments_of(launcher):
    """What a peer needs to call the same file."""
    loadable, reference = launcher.loadable, launcher.loadable.reference
    return [*map(str, (loadable.file, DEVICE, reference.precision, reference.batch, loadable.model.facts.size[0]))]


def starter(launcher):
    return functools.partial(launcher.launcher.start, launcher.loadable, Mode.TIME, brief=True)


def a_round(**starters):
    setup = rounds.RoundSetup(1, machine.cores())
    (group,) = rounds.take_round(starters, [], setup, Grouping.TOGETHER).groups
    assert [record.failure for record in group.values()] == [None] * len(starters)
    return list(group.values())


def rms_percent(log_ratios):
    return 100 * math.sqrt(statistics.fmean(ratio**2 for ratio in log_ratios))
