"""`vitbench explain`."""

import argparse
from pathlib import Path

from vitbench.cli.options import progress_display, request_of
from vitbench.commands.explain import ExplainOptions, explain_case, explain_file
from vitbench.exporting.store import ArtifactStore
from vitbench.formats.recognition import recognise
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.selection import Selection
from vitbench.planning.specs import parse_held_against
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate
from vitbench.reporting import terminal
from vitbench.reporting.console import open_console, plain
from vitbench.system import files
from vitbench.trends import results


def command(flags: argparse.Namespace) -> Exit:
    measure = MeasureOptions(parity_only=flags.parity_only, threads=flags.threads, cuda_graphs=flags.cuda_graphs)
    options = ExplainOptions(measure, flags.timeout, flags.trace, flags.repro)
    for output in filter(None, [flags.json, flags.repro, flags.trace]):
        results.require_writable(output)
        if flags.model is not None and output.resolve() == Path(flags.text).resolve():
            raise UsageError(f"{flags.text} is the file to explain, and would be overwritten. Write to another.")
    if flags.model is None and (flags.suite is not None or request_of(flags, []).flags != Selection()):
        raise UsageError("Those flags describe a file's model. Give --model too, or leave them out to explain a case.")
    with progress_display() as progress:
        if flags.model is None:
            explanation, of_script = explain_case(ArtifactStore(flags.artifacts), flags.text, options, progress)
        else:
            if not parse_held_against(flags.model, None).has_code:
                raise UsageError(f"explain looks into the model's layers, and {flags.model} is a file. Give its code.")
            file, request = recognise(flags.text), request_of(flags, [flags.model])
            explanation, of_script = explain_file(file, request, options, progress)
    terminal.print_explanation(console := open_console(), explanation)
    if flags.json is not None:
        files.write_record(flags.json, explanation)
    if of_script:
        console.print(plain(of_script))
    return Gate().of_case(explanation.case)
