"""The part of a user's file that one of its functions needs."""

import ast
from collections.abc import Iterator

_SET_UP_THE_PROCESS = {"os", "sys", "ctypes"}


def excerpt(source: str, function: str) -> str:
    """An exporter beside it is left out, with the model's library that it imports."""
    statements = [each for each in ast.parse(source).body if not _runs_only_as_a_script(each)]
    needed, kept = {function, "*"}, list[ast.stmt]()
    while more := [each for each in statements if each not in kept and _is_needed(each, needed)]:
        kept += more
        needed |= {name for each in more for name in _used(each)}
    lines = source.split("\n")

    def text(statement: ast.stmt) -> str:
        first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", ())])
        is_alone = (
            sum(each.lineno <= (statement.end_lineno or 0) and (each.end_lineno or 0) >= first for each in statements)
            == 1
        )
        return "\n".join(lines[first - 1 : statement.end_lineno]) if is_alone else ast.unparse(statement)

    return "".join(f"{text(each)}\n" for each in statements if each in kept)


def _runs_only_as_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _used(statement.test)


def _is_needed(statement: ast.stmt, needed: set[str]) -> bool:
    """One that binds no name may still change a needed thing, as a call that registers a plugin does."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return True
    bound = set(_bound(statement))
    return not (bound or _used(statement)).isdisjoint(needed | (set() if bound else _SET_UP_THE_PROCESS))


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        yield from (name for child in ast.iter_child_nodes(node) for name in _bound(child))


def _used(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
