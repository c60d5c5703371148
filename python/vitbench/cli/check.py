"""`vitbench check`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from vitbench.cli import read_files
from vitbench.cli.options import baseline_of, measure_options, progress_display, request_of
from vitbench.cli.outputs import Outputs
from vitbench.core.pipeline.pipeline import Pipeline
from vitbench.core.planning.specs import parse_held_against
from vitbench.features.check.command import check
from vitbench.formats.recognition import recognise
from vitbench.records.gate import Exit
from vitbench.system.toolchain import interpreter, open_toolchain


def command(flags: argparse.Namespace) -> Exit:
    model = parse_held_against(flags.model, flags.pairs)
    request = replace(request_of(flags, []), models=(model,))
    files = [recognise(path, request.runtime) for path in dict.fromkeys(flags.files)]
    outputs = Outputs.of(flags, [*map(Path, flags.files), *read_files.of_request(request)])
    options, baseline = measure_options(flags), baseline_of(flags)
    python = sys.executable if flags.python is None else interpreter(flags.python)
    with progress_display() as progress, open_toolchain(python, flags.timeout) as toolchain:
        result = check(Pipeline(toolchain, options, progress), files, request, baseline)
    return outputs.deliver(result)
