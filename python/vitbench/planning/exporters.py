"""`--format FILE.py:FUNCTION` and `--format package.module:FUNCTION`."""

import os
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from vitbench.formats import CUSTOM, NAMED
from vitbench.planning.specs import existing
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.target import Exporter, Target


def parse_exporter(text: str, folder: Path) -> Target:
    """Of a text that begins with no format's name. It may be written as ids have it, after its format."""
    typed = re.sub(rf"^\s*{CUSTOM}\s*:(?=.*:)", "", text, flags=re.IGNORECASE).strip()
    location, _, name = (part.strip() for part in typed.rpartition(":"))
    if location.endswith(".py") and name.isidentifier():
        file = existing(location, folder, file=True)
        _require_named(name, file)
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


def _require_named(name: str, file: str) -> None:
    """So that a slip costs no export. The file is not run here, so all else waits for the worker."""
    source = Path(file).read_text("utf-8", errors="replace")
    if not re.search(rf"\b{name}\b|import\s+\*", source):
        hint = suggestion(name, re.findall(r"^def (\w+)", source, re.MULTILINE))
        raise UsageError(f"{file} has no function {name!r}.{hint or ' Name one that takes (model, example, folder).'}")
