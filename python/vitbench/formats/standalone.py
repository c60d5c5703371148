"""Extracts the source of a worker's function and all that it uses, for a script that runs without vitbench.

So a route or a loader is written once, and a script repeats the very code that was judged. Such a function may use
another module of vitbench only through `from MODULE import NAME`.
"""

import ast
import copy
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_PACKAGES = Path(__file__).parents[2]


@dataclass(frozen=True)
class Borrowed:
    imports: tuple[str, ...]
    """The import statements. The script must begin with `from __future__ import annotations`."""
    definitions: str


def source_of(*names: str) -> Borrowed:
    """Collects the source of dotted names, such as `vitbench.formats.NAME.worker.load`, and of all that they use."""
    imports: set[str] = set()
    definitions: dict[str, tuple[str, str]] = {}
    visited: set[tuple[str, str]] = set()

    def add(module: str, name: str) -> None:
        if (module, name) in visited:
            return
        visited.add((module, name))
        text, statements = _parsed(module)
        match next((node for node in statements if name in _names_bound(node)), None):
            case ast.ImportFrom(module=str(origin)) if origin.startswith("vitbench."):
                add(origin, name)
            case ast.Import() | ast.ImportFrom() as statement:
                single_import = copy.copy(statement)
                single_import.names = [alias for alias in statement.names if _name_of(alias) == name]
                imports.add(ast.unparse(single_import))
            case ast.stmt() as statement:
                for used in _names_used(statement):
                    add(module, used)
                first_line = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
                entry = module, "\n".join(text.splitlines()[first_line - 1 : statement.end_lineno])
                if definitions.setdefault(name, entry) != entry:
                    raise NameError(f"{name} is defined in both {module} and {definitions[name][0]}")

    for dotted in names:
        add(*dotted.rsplit(".", 1))
    return Borrowed(tuple(sorted(imports)), "\n\n\n".join(dict.fromkeys(text for _, text in definitions.values())))


def cpp_model_of(format: str) -> str | None:
    """Returns the C++ class `Model` for the example that `ship` writes, or None if the format has no `example.h`."""
    file = Path(__file__).with_name(format) / "example.h"
    return file.read_text("utf-8") if file.exists() else None


@functools.cache
def _parsed(module: str) -> tuple[str, list[ast.stmt]]:
    text = _PACKAGES.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
    return text, ast.parse(text).body


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_bound(statement: ast.stmt) -> Iterable[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return map(_name_of, statement.names)
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _names_used(node: ast.AST) -> Iterator[str]:
    """Yields the names that a node uses, except in annotations, which are never evaluated."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _names_used(child)
