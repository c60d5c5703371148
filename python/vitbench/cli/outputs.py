"""The OUTPUT flags: where a result goes, and what fails it."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from vitbench.host import results
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.finding import Kind
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Result
from vitbench.records.words import Verdict
from vitbench.report import terminal
from vitbench.report.console import open_console, plain


@dataclass(frozen=True)
class Outputs:
    gate: Gate
    json: Path | None
    results: Path

    @classmethod
    def of(cls, flags: argparse.Namespace) -> "Outputs":
        """Refuses at once what would fail after the measuring."""
        outputs = cls(_gate(flags.fail_on or []), flags.json, flags.results or Path("results"))
        results.require_writable(outputs.json or outputs.results, folder=outputs.json is None)
        return outputs

    def deliver(self, result: Result) -> Exit:
        console, file = open_console(), self.json or results.new_file(self.results, result)
        try:
            results.write(file, result)
        finally:
            terminal.print_result(console, result)
        console.print(plain(f"The result is in {file}."))
        return self.gate.of_cases(result.cases)


def _gate(lists: list[str]) -> Gate:
    words = {word.strip().lower().replace("-", "_") for text in lists for word in text.split(",")} - {""}
    known = [*(str(verdict) for verdict in Verdict if verdict is not Verdict.OK), *map(str, Kind)]
    if "none" in words and len(words) > 1:
        raise UsageError("--fail-on none stands alone. Leave out `none`, or the rest.")
    for word in sorted(words - {"none", *known}):
        raise UsageError(
            f"--fail-on does not know {word!r}.{suggestion(word, known)} It takes none, or any of {', '.join(known)}."
        )
    return Gate(frozenset(words - {"none"}), lenient="none" in words)
