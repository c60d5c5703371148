"""`vitbench run`."""

import argparse
import sys

from vitbench.cli.options import measure_options, progress_display
from vitbench.cli.outputs import Outputs
from vitbench.flows.run import run, select
from vitbench.host.selection import parse_device
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    store, device = ArtifactStore(flags.artifacts), parse_device(flags.device)
    outputs, options = Outputs.of(flags), measure_options(flags)
    with (
        store.reading() as plan,
        progress_display() as progress,
        open_toolchain(sys.executable, flags.timeout, store.workdir(plan)) as toolchain,
    ):
        if device != "auto":
            toolchain.resolve(device)
        result = run(store, toolchain, select(store, plan, device, flags.text), options, progress)
    return outputs.deliver(result)
