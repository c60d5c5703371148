"""Loads suite files."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitbench.core.planning.selection import Selection, parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import Model
from vitbench.records.errors import UsageError, suggestion
from vitbench.system.files import PACKAGE

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Suite:
    top: Selection
    models: tuple[tuple[Model, Selection], ...]
    file: Path | None = None


def load_suite(name_or_file: str) -> Suite:
    built_in = {file.stem: file for file in sorted((PACKAGE / "suites").glob("*.toml"))}
    file = built_in.get(name_or_file.strip().lower(), Path(name_or_file))
    if not file.is_file():
        raise UsageError(
            f"There is no suite {name_or_file!r}.{suggestion(name_or_file, built_in)} "
            f"Give a TOML file, or one of {', '.join(built_in)}."
        )
    if file.stat().st_size > MOST_BYTES:
        raise UsageError(f"{file} is larger than a suite may be (1 MiB). Split it.")
    try:
        return _suite(tomllib.loads(file.read_text(encoding="utf-8-sig")), file)
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{file} is not valid TOML: {error}. Text needs quotes, and a backslash needs single ones."
        ) from None
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def _suite(document: Mapping[str, Any], file: Path) -> Suite:
    top, folder = _with_normalised_keys(document), file.parent
    if "model" in top:
        raise UsageError("Unknown key 'model' at the top level. Put each model under a [[models]] line.")
    tables = top.pop("models", [])
    models = []
    for number, entry in enumerate(tables if isinstance(tables, list) else [tables], start=1):
        table = _with_normalised_keys(entry) if isinstance(entry, Mapping) else {"model": entry}
        spec = table.pop("model", None)
        try:
            selection = parse_selection(table, folder)
            if not isinstance(spec, str):
                raise UsageError('It names no model. Add a line such as model = "timm:vit_tiny_patch16_224".')
            models.append((parse_model(spec, folder), selection))
        except UsageError as error:
            raise UsageError(f"[[models]] number {number}: {error}") from None
    return Suite(parse_selection(top, folder), tuple(models), file)


def _with_normalised_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    plain = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise UsageError(f"One of the keys {', '.join(table)} is there twice, in two spellings. Keep one.")
    return plain
