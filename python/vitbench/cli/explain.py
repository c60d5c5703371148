"""`vitbench explain`."""

import argparse
from dataclasses import replace
from pathlib import Path

from vitbench.cli import read_files
from vitbench.cli.options import margin_of, progress_display, request_of
from vitbench.cli.overwriting import refuse_inputs, refuse_to_overwrite
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.planning.selection import Selection
from vitbench.core.planning.specs import parse_held_against
from vitbench.core.presenting.console import open_console, plain
from vitbench.core.results import files as results
from vitbench.features.explain.command import Explained, ExplainOptions, explain_case, explain_file
from vitbench.features.explain.report import page, print_explanation
from vitbench.formats.recognition import recognise
from vitbench.records import secrets
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate
from vitbench.records.waivers import parse_waivers
from vitbench.system import files


def command(flags: argparse.Namespace) -> Exit:
    measure = MeasureOptions(
        parity_only=flags.parity_only,
        threads=flags.threads,
        margin_percent=margin_of(flags),
        cuda_graphs=flags.cuda_graphs,
        allow=parse_waivers(flags.allow or ()),
        max_startup_seconds=flags.max_startup,
    )
    options = ExplainOptions(measure, flags.timeout, flags.trace, flags.repro)
    describes_a_model = replace(request_of(flags, []).flags, allow=None, max_startup=None) != Selection()
    if flags.model is None and (flags.suite is not None or describes_a_model):
        raise UsageError("Those flags describe a file's model. Give --model too, or leave them out to explain a case.")
    explanation, script_note = (_explain_stored_case if flags.model is None else _explain_user_file)(flags, options)
    print_explanation(console := open_console(), explanation)
    if flags.json is not None:
        files.write_record(flags.json, explanation)
    if flags.html is not None:
        files.write_whole(flags.html, page(explanation).encode(errors="replace"))
    if script_note:
        console.print(plain(script_note))
    return Gate().of_case(explanation.case)


def _explain_stored_case(flags: argparse.Namespace, options: ExplainOptions) -> Explained:
    """Explains the exported case whose id contains `flags.text`, and hides secret model kwargs in the output."""
    store = ArtifactStore(flags.artifacts)
    _check_output_paths(flags, list(read_files.of_store(store)))
    kwargs = [kwarg for case in plan.cases for kwarg in case.reference.model.kwargs] if (plan := store.plan()) else []
    with secrets.concealing(kwargs), progress_display() as progress:
        return secrets.concealed(explain_case(store, flags.text, options, progress), kwargs)


def _explain_user_file(flags: argparse.Namespace, options: ExplainOptions) -> Explained:
    """Explains the file at `flags.text` against --model, and hides secret model kwargs in the output."""
    if not parse_held_against(flags.model, None).has_code:
        raise UsageError(f"explain looks into the model's layers, and {flags.model} is a file. Give its code.")
    request = request_of(flags, [flags.model])
    file = recognise(flags.text, request.runtime)
    _check_output_paths(flags, [Path(file.path), *read_files.of_request(request)])
    with secrets.concealing(request.kwargs), progress_display() as progress:
        return secrets.concealed(explain_file(file, request, options, progress), request.kwargs)


def _check_output_paths(flags: argparse.Namespace, inputs: list[Path]) -> None:
    """Raises UsageError if --json, --repro or --trace cannot be written, or would overwrite an input."""
    outputs = list(filter(None, [flags.json, flags.html, flags.repro, flags.trace]))
    for output in outputs:
        results.require_writable(output)
    refuse_to_overwrite(outputs, inputs)
    if flags.repro is not None:  # The script's data goes beside it.
        refuse_inputs(list(flags.repro.with_name(f"{flags.repro.stem}_data").glob("*.pt")), inputs)
