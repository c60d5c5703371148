"""The output flags, which say where a result is written and what makes it fail."""

import argparse
import contextlib
import importlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from vitbench.cli import read_files
from vitbench.cli.overwriting import refuse_to_overwrite
from vitbench.core.presenting.console import open_console, plain
from vitbench.core.results import files as results
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate, parse_gate
from vitbench.records.result import Result
from vitbench.reports import terminal
from vitbench.system import files

# Maps each report flag to a module of `vitbench.reports` that has a function `render(result, gate)`.
REPORTS = {"markdown": "markdown", "junit": "junit", "benchmark_json": "pytest_benchmark", "html": "html"}


@dataclass(frozen=True)
class Outputs:
    gate: Gate
    json: Path | None
    results: Path | None
    reports: dict[str, Path]
    accepted_into: Path | None = None

    @classmethod
    def of(cls, flags: argparse.Namespace, inputs: Iterable[Path], *, measures: bool = True) -> "Outputs":
        """Reads the output flags, and at once rejects a path that is unwritable or would overwrite one of `inputs`.

        Only a command that `measures` stores its result by default, in ./results.
        """
        folder = None if flags.json else flags.results or (Path("results") if measures else None)
        reports = {module: file for flag, module in REPORTS.items() if (file := getattr(flags, flag))}
        output_files = [file for file in [flags.json, *reports.values()] if file]
        for file in output_files:
            results.require_writable(file)
        history_folder = getattr(flags, "baseline", None) or getattr(flags, "folder", None)
        refuse_to_overwrite(output_files, chain(inputs, read_files.of_nights(history_folder, output_files)))
        if folder is not None:
            results.require_writable(folder, folder=True)
        accepts_baseline = hasattr(flags, "baseline") and flags.accept
        baseline = flags.baseline if accepts_baseline else None
        if baseline is not None:
            results.require_writable(baseline, folder=True)
        elif accepts_baseline:
            raise UsageError("--accept needs --baseline DIR, the folder in which this run becomes the baseline.")
        return cls(parse_gate(flags.fail_on or []), flags.json, folder, reports, baseline)

    @property
    def named(self) -> list[Path]:
        """The output files given by --json and the report flags."""
        return [file for file in [self.json, *self.reports.values()] if file]

    def deliver(self, result: Result, to_store: Result | None = None) -> Exit:
        """Stores the result (or `to_store` instead), writes the reports, prints it, and returns the exit code."""
        console = open_console()
        try:
            stored = self._store(to_store or result)
            for module, file in self.reports.items():
                text = importlib.import_module(f"vitbench.reports.{module}").render(result, self.gate)
                with contextlib.suppress(BrokenPipeError):  # It may be /dev/stdout, closed by its reader.
                    files.write_whole(file, text.encode(errors="replace"))
        finally:
            terminal.print_result(console, result, self.gate)
        if written := [str(file) for file in [*stored, *self.reports.values()]]:
            console.print(plain(f"Wrote {', '.join(written)}."))
        return self.gate.of_result(result)

    def _store(self, result: Result) -> list[Path]:
        """Writes the result as JSON and returns the paths. If that fails, it is saved in a temporary folder."""
        try:
            stored = [] if self.results is None else [results.write_new(self.results, result)]
            # A --json file never counts as the accepted baseline, wherever it is: a later run may overwrite it.
            baseline = self.accepted_into if result.accepted else None
            if baseline and not any(results.is_read_from(baseline.resolve(), file.resolve()) for file in stored):
                stored.append(results.write_new(baseline, result))
            if self.json is not None:
                results.write(self.json, result)
                stored.insert(0, self.json)
        except OSError as error:
            fallback = results.write_new(Path(tempfile.mkdtemp(prefix="vitbench-result-")), result)
            raise UsageError(
                f"The result could not be stored: {error.strerror or error}. It is in {fallback}: move it from there."
            ) from None
        return stored
