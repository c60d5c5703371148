"""`vitbench diff`."""

import argparse

from vitbench.cli import read_files
from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.features.compare.diff.command import DiffRequest, diff
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit


def command(flags: argparse.Namespace) -> Exit:
    if not flags.model and flags.suite is None:
        raise UsageError("Say what to compare: --model, or --suite.")
    diff_request = DiffRequest(flags.base, request_of(flags, flags.model), flags.timeout, flags.accept)
    outputs, options = (
        Outputs.of(flags, read_files.of_request(diff_request.request), measures=False),
        measure_options(flags),
    )
    with progress_display() as progress:
        result = diff(diff_request, options, progress)
    return outputs.deliver(result)
