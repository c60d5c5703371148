"""`vitbench tune`."""

import argparse
import sys

from vitbench.cli import read_files
from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.features.tune.command import tune
from vitbench.records.gate import Exit
from vitbench.system import machine
from vitbench.system.toolchain import open_toolchain


def command(flags: argparse.Namespace) -> Exit:
    request, store = request_of(flags, [flags.model]), ArtifactStore(flags.artifacts)
    outputs = Outputs.of(flags, [*read_files.of_request(request), *read_files.of_store(store)])
    options = measure_options(flags)
    with progress_display() as progress, open_toolchain(sys.executable, flags.timeout) as toolchain:
        jobs = flags.jobs or machine.default_jobs(spare=1)
        context = ExportContext(toolchain, store, progress, jobs, flags.force)
        result = tune(context, request, options, outputs.gate, flags.max_p99 and 1000 * flags.max_p99)
    return outputs.deliver(result)
