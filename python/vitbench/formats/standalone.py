"""The source of a worker's function with all that it uses, for a script that runs without vitbench.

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
    """Statements. The script must begin with `from __future__ import annotations`."""
    definitions: str


def source_of(*names: str) -> Borrowed:
    """Each name is dotted: `vitbench.formats.NAME.worker.load`."""
    imports: set[str] = set()
    definitions: dict[str, tuple[str, str]] = {}
    seen: set[tuple[str, str]] = set()

    def add(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        text, statements = _parsed(module)
        match next((each for each in statements if name in _names_bound(each)), None):
            case ast.ImportFrom(module=str(home)) if home.startswith("vitbench."):
                add(home, name)
            case ast.Import() | ast.ImportFrom() as statement:
                alone = copy.copy(statement)
                alone.names = [each for each in statement.names if _name_of(each) == name]
                imports.add(ast.unparse(alone))
            case ast.stmt() as statement:
                for used in _names_used(statement):
                    add(module, used)
                first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", ())])
                own = module, "\n".join(text.splitlines()[first - 1 : statement.end_lineno])
                if definitions.setdefault(name, own) != own:
                    raise NameError(f"{name} is defined in both {module} and {definitions[name][0]}")

    for dotted in names:
        add(*dotted.rsplit(".", 1))
    return Borrowed(tuple(sorted(imports)), "\n\n\n".join(dict.fromkeys(text for _, text in definitions.values())))


def cpp_model_of(format: str) -> str | None:
    """The class `Model` of the C++ example that `ship` writes. None for a format that has no `example.h`."""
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
    return [each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def _names_used(node: ast.AST) -> Iterator[str]:
    """Annotations are never evaluated, and need nothing."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _names_used(child)
