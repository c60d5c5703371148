"""`vitbench check`."""

import argparse
import sys
from pathlib import Path

from vitbench.cli.options import measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.commands.check import check
from vitbench.formats.recognition import recognise
from vitbench.records.gate import Exit
from vitbench.system.toolchain import open_toolchain


def command(flags: argparse.Namespace) -> Exit:
    files = [recognise(path) for path in dict.fromkeys(flags.files)]
    request, outputs, options = request_of(flags, [flags.model]), Outputs.of(flags), measure_options(flags)
    outputs.refuse_to_overwrite(map(Path, flags.files))
    with progress_display() as progress, open_toolchain(sys.executable, flags.timeout) as toolchain:
        result = check(toolchain, files, request, options, progress)
    return outputs.deliver(result)
