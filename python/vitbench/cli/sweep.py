"""`vitbench sweep`."""

import argparse
import contextlib
import sys

from vitbench.cli import read_files
from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.features.sweep.cluster import open_cluster
from vitbench.features.sweep.command import sweep
from vitbench.features.sweep.sweepers import LocalSweeper, RaySweeper
from vitbench.records.gate import Exit
from vitbench.system.toolchain import open_toolchain


def command(flags: argparse.Namespace) -> Exit:
    request = request_of(flags, flags.models)
    outputs, options = Outputs.of(flags, read_files.of_request(request)), measure_options(flags)
    with (
        progress_display() as progress,
        open_toolchain(sys.executable, flags.timeout) as toolchain,
        contextlib.nullcontext()
        if flags.ray is None
        else open_cluster(flags.ray, flags.timeout, flags.threads) as cluster,
    ):
        sweeper = LocalSweeper(toolchain) if cluster is None else RaySweeper(cluster, flags.timeout)
        with sweep(toolchain, sweeper, request, flags.shard, options, progress) as result:
            progress.close()
            return outputs.deliver(result)
