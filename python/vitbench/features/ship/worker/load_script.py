"""Runs a shipped `load.py` on its pairs, as a machine would that has neither vitbench nor the model's library."""

import runpy
import sys
from pathlib import Path
from typing import Any

from vitbench.features.ship.records import LOAD_SCRIPT, LoadScriptAnswer, LoadScriptJob
from vitbench.models import from_factory


def run(job: LoadScriptJob) -> LoadScriptAnswer:
    """Runs `load.py` with vitbench and model libraries blocked, and unblocks each library that it turns out to need."""
    modules: dict[str, Any] = sys.modules  # None in it makes an import fail.
    hidden = {job.model.facts.model_class[0].partition(".")[0], "timm", "torchvision", "transformers"} - set(modules)
    modules.update(dict.fromkeys([*hidden, *(name for name in modules if name.partition(".")[0] == "vitbench")]))
    needs: list[str] = []
    while True:
        try:
            faults = runpy.run_path(str(Path(job.folder, LOAD_SCRIPT)))["faults"]()
        except Exception as error:
            missing = next(
                (cause for cause in (error, error.__cause__) if isinstance(cause, ModuleNotFoundError)), None
            )
            name = (missing.name or "").partition(".")[0] if missing else ""
            if name in (*needs, "vitbench", ""):
                raise
            needs.append(name)
            modules.pop(name, None)
            from_factory.make_importable(job.model.reference.model)
        else:
            if faults:
                raise RuntimeError(faults[0])
            return LoadScriptAnswer(tuple(needs))
