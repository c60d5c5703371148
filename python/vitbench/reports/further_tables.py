"""The tables and notes that follow a reference's main table, in every report."""

from collections.abc import Sequence
from typing import NamedTuple

from vitbench.core.accuracy import report as accuracy
from vitbench.core.load import report as serving
from vitbench.core.presenting import details, mixed_precision
from vitbench.features.compare import before_and_after
from vitbench.records.result import CaseResult, Command, Result


class Table(NamedTuple):
    rows: list[list[str]]
    """The header comes first, and all columns but the first hold figures."""
    notes: list[str]


def further_tables(result: Result, cases: Sequence[CaseResult], *, with_load: bool = True) -> list[Table]:
    """Returns the extra tables that have rows. The HTML report draws the load table itself, so it turns that off."""
    tables = [
        Table(before_and_after.table(result, cases), []),
        Table(accuracy.table(cases), accuracy.notes(cases)),
        Table(mixed_precision.table(cases), mixed_precision.notes(cases)),
    ]
    if not result.releases and result.command is not Command.TUNE:
        tables.append(Table(details.table(cases), details.notes(cases)))
        tables += [Table(serving.table(cases), serving.notes(cases))] if with_load else []
    return [table for table in tables if table.rows]
