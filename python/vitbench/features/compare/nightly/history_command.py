"""`vitbench history`."""

from pathlib import Path

from vitbench.core.results import files as results
from vitbench.features.compare.nightly import history
from vitbench.records.errors import UsageError
from vitbench.records.limits import HISTORY_MIN_STEP_PERCENT
from vitbench.records.result import Result


def follow_history(folder: Path, margin_percent: float | None) -> Result:
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give `history` a folder of results, or use `vitbench report`.")
    skipped: list[results.Skipped] = []
    margin = HISTORY_MIN_STEP_PERCENT if margin_percent is None else margin_percent
    result = history.follow(results.read_folder(folder, skipped), margin, skipped, folder)
    if result is None:
        message = f"There is no result of a run in {folder}. `vitbench run` writes them to ./results."
        raise UsageError("\n".join([message, *(file.note for file in skipped)]))
    return result
