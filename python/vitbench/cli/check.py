"""`vitbench check`."""

import argparse
import sys
from pathlib import Path

from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.flows.check import check
from vitbench.flows.workshop import Workshop
from vitbench.host import foreign, machine
from vitbench.host.store import ArtifactStore
from vitbench.host.toolchain import open_toolchain
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    files = [foreign.recognise(path) for path in dict.fromkeys(flags.files)]
    request, outputs, options = request_of(flags, [flags.model]), Outputs.of(flags), measure_options(flags)
    outputs.refuse_to_overwrite(map(Path, flags.files))
    asked = {target.format for target in request.flags.format or ()}
    if asked and (other := next((file for file in files if file.format not in asked), None)):
        raise UsageError(f"{other.path} is {other.format}. Leave out --format: a file's content says what it is.")
    with progress_display() as progress, open_toolchain(sys.executable, flags.timeout) as toolchain:
        store = ArtifactStore(toolchain.workers.scratch() / "references")
        result = check(Workshop(toolchain, store, progress, machine.default_jobs()), files, request, options)
    return outputs.deliver(result)
