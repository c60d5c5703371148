"""Extracts the part of a user's file that one of its functions needs."""

import ast
from collections.abc import Iterator

_PROCESS_SETUP_MODULES = {"os", "sys", "ctypes"}


def excerpt(source: str, function: str) -> str:
    """Returns the top-level statements that `function` needs, without, say, an exporter and its imports."""
    statements = [node for node in ast.parse(source).body if not _runs_only_as_a_script(node)]
    needed, kept = {function, "*"}, list[ast.stmt]()
    while added := [node for node in statements if node not in kept and _is_needed(node, needed)]:
        kept += added
        needed |= {name for node in added for name in _used_names(node)}
    lines = source.split("\n")

    def source_of(statement: ast.stmt) -> str:
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        is_alone = (
            sum(
                other.lineno <= (statement.end_lineno or 0) and (other.end_lineno or 0) >= first for other in statements
            )
            == 1
        )
        return "\n".join(lines[first - 1 : statement.end_lineno]) if is_alone else ast.unparse(statement)

    return "".join(f"{source_of(node)}\n" for node in statements if node in kept)


def _runs_only_as_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _used_names(statement.test)


def _is_needed(statement: ast.stmt, needed: set[str]) -> bool:
    """Returns whether it binds a needed name. If it binds none, it counts if it uses one, or os, sys or ctypes.

    Such a statement may still change a needed object, as a call that registers a plugin does.
    """
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return True
    bound = set(_bound_names(statement))
    return not (bound or _used_names(statement)).isdisjoint(needed | (set() if bound else _PROCESS_SETUP_MODULES))


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        yield from (name for child in ast.iter_child_nodes(node) for name in _bound_names(child))


def _used_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load)}
