"""Runs a shipped `load.py` on its pairs, as a machine would that has neither vitbench nor the model's library."""

import runpy
import sys
from pathlib import Path
from typing import Any

from vitbench.features.ship.records import LOAD_SCRIPT, LoadScriptAnswer, LoadScriptJob
from vitbench.models import from_factory


def run(job: LoadScriptJob) -> LoadScriptAnswer:
    modules: dict[str, Any] = sys.modules  # None in it makes an import fail.
    hidden = {job.model.facts.model_class[0].partition(".")[0], "timm", "torchvision", "transformers"} - set(modules)
    modules.update(dict.fromkeys([*hidden, *(name for name in modules if name.partition(".")[0] == "vitbench")]))
    needs: list[str] = []
    while True:
        try:
            faults = runpy.run_path(str(Path(job.folder, LOAD_SCRIPT)))["faults"]()
        except Exception as error:
            lack = next((each for each in (error, error.__cause__) if isinstance(each, ModuleNotFoundError)), None)
            name = (lack.name or "").partition(".")[0] if lack else ""
            if name in (*needs, "vitbench", ""):
                raise
            needs.append(name)
            modules.pop(name, None)
            from_factory.make_importable(job.model.reference.model)
        else:
            if faults:
                raise RuntimeError(faults[0])
            return LoadScriptAnswer(tuple(needs))
