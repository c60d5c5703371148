"""`vitbench run`."""

import argparse
import dataclasses
import sys

from vitbench.cli.options import measure_options, progress_display
from vitbench.cli.outputs import Outputs
from vitbench.flows.baseline import StoredNights, run_against
from vitbench.flows.run import groups_of, note_stale, run, select
from vitbench.host.environments import interpreter
from vitbench.host.selection import parse_device
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    store, device = ArtifactStore(flags.artifacts), parse_device(flags.device)
    outputs, options = Outputs.of(flags), measure_options(flags)
    python = sys.executable if flags.python is None else interpreter(flags.python)
    baseline = None if flags.baseline is None else StoredNights.read(flags.baseline)
    with (
        store.reading() as plan,
        progress_display() as progress,
        open_toolchain(python, flags.timeout, store.workdir(plan)) as toolchain,
    ):
        if device != "auto":
            toolchain.resolve(device)
        selected = select(store, plan, "cuda:0" if device == "cuda" and ":" in flags.device else device, flags.text)
        note_stale(store, toolchain, selected)
        partial = sum(map(len, selected)) < len(plan.cases)
        if baseline is None:
            result = dataclasses.replace(run(store, toolchain, selected, options, progress), partial=partial)
        else:
            groups = groups_of(store, toolchain, selected, options, progress)
            result = run_against(baseline, toolchain, groups, options, progress, partial)
    return outputs.deliver(result)
