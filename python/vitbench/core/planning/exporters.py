"""Parses the names of the user's own functions: exporters, metrics and runtimes."""

import os
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from vitbench.core.planning.specs import existing
from vitbench.formats import CUSTOM, NAMED
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.target import Exporter, Target, UserFunction


def parse_exporter(text: str, folder: Path) -> Target:
    """Parses a `--format` value that names a user's exporter. It may have the prefix that a case's id gives it."""
    typed = re.sub(rf"^\s*{CUSTOM}\s*:(?=.*:)", "", text, flags=re.IGNORECASE).strip()
    location, _, name = (part.strip() for part in typed.rpartition(":"))
    if location.endswith(".py") and name.isidentifier():
        file = existing(location, folder, file=True)
        _require_name_in_file(name, file, "model, example, folder")
        return Target(CUSTOM, typed, Exporter(file, name, in_file=True))
    first = typed.partition(":")[0].strip().lower()
    hint = suggestion(first, NAMED)
    is_dotted = name.isidentifier() and all(part.isidentifier() for part in location.split("."))
    # A module is looked for only by the Python that exports, unless it looks more like a mistyped format.
    if is_dotted and ("." in location or not hint or PathFinder.find_spec(location, [os.getcwd(), *sys.path])):
        return Target(CUSTOM, typed, Exporter(location, name, in_file=False))
    raise UsageError(
        f"{first!r} is not one of {', '.join(NAMED)}.{hint} "
        "Your own exporter is written FILE.py:FUNCTION or package.module:FUNCTION."
    )


def parse_function(text: str, folder: Path, parameters: str) -> UserFunction:
    location, _, name = (part.strip() for part in text.rpartition(":"))
    if not location.endswith(".py") or not name.isidentifier():
        raise UsageError(f"{text!r} is not FILE.py:FUNCTION. Name a function that takes ({parameters}).")
    _require_name_in_file(name, file := existing(location, folder, file=True), parameters)
    return UserFunction(file, name)


def _require_name_in_file(name: str, file: str, parameters: str) -> None:
    """Raises if the file never mentions `name`, so that a typo costs no export. The file is not run here."""
    source = Path(file).read_text("utf-8", errors="replace")
    if not re.search(rf"\b{name}\b|import\s+\*", source):
        hint = suggestion(name, re.findall(r"^def (\w+)", source, re.MULTILINE))
        raise UsageError(f"{file} has no function {name!r}.{hint or f' Name one that takes ({parameters}).'}")
