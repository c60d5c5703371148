"""`vitbench run`."""

import argparse
import sys

from vitbench.cli import read_files
from vitbench.cli.options import baseline_of, measure_options, progress_display
from vitbench.cli.outputs import Outputs
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.planning.selection import parse_device
from vitbench.features.run.command import RunRequest, run
from vitbench.records.gate import Exit
from vitbench.system.toolchain import interpreter


def command(flags: argparse.Namespace) -> Exit:
    device, store = parse_device(flags.device), ArtifactStore(flags.artifacts)
    outputs, options = Outputs.of(flags, read_files.of_store(store)), measure_options(flags)
    request = RunRequest(
        store,
        python=sys.executable if flags.python is None else interpreter(flags.python),
        timeout_seconds=flags.timeout,
        device="cuda:0" if device == "cuda" and ":" in flags.device else device,
        text=flags.text,
        baseline=baseline_of(flags),
    )
    with progress_display() as progress:
        result = run(request, options, progress)
    return outputs.deliver(result)
