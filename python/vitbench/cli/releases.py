"""`vitbench releases`."""

import argparse

from vitbench.cli import read_files
from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.features.compare.releases.bisect import bisect_releases
from vitbench.features.compare.releases.command import compare_releases, open_comparer
from vitbench.features.compare.releases.environments import parse_torch
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    torches, request = [parse_torch(text) for text in flags.torches], request_of(flags, flags.model)
    outputs, options = Outputs.of(flags, read_files.of_request(request)), measure_options(flags)
    if flags.bisect and len(torches) < 2:
        raise UsageError("--bisect needs a good release and then a bad one.")
    with progress_display() as progress, open_comparer(torches, request, options, flags.timeout, progress) as comparer:
        result = (
            bisect_releases(comparer, torches, outputs.gate) if flags.bisect else compare_releases(comparer, torches)
        )
    return outputs.deliver(result)
