"""`vitbench releases`."""

import argparse

from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.flows.bisect import bisect_releases
from vitbench.flows.releases import compare_releases, open_contest
from vitbench.host.environments import parse_torch
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    torches, request = [parse_torch(text) for text in flags.torches], request_of(flags, flags.model)
    outputs, options = Outputs.of(flags), measure_options(flags)
    if flags.bisect and len(torches) < 2:
        raise UsageError("--bisect needs a good release and then a bad one.")
    with progress_display() as progress, open_contest(request, options, flags.timeout, progress) as contest:
        result = bisect_releases(contest, torches, outputs.gate) if flags.bisect else compare_releases(contest, torches)
    return outputs.deliver(result)
