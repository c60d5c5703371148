"""`vitbench history`."""

import dataclasses
from pathlib import Path

from vitbench.records.errors import UsageError
from vitbench.records.result import Result
from vitbench.trends import history, results


def follow_history(folder: Path, margin_percent: float | None) -> Result:
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give `history` a folder of results, or use `vitbench report`.")
    skipped: list[str] = []
    margin = history.LEAST_STEP_PERCENT if margin_percent is None else margin_percent
    result = history.follow(results.read_folder(folder, skipped), margin)
    if result is None:
        raise UsageError(
            "\n".join([f"There is no result of a run in {folder}. `vitbench run` writes them to ./results.", *skipped])
        )
    return dataclasses.replace(result, notes=(*result.notes, *skipped))
