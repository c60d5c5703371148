"""Runs a shipped `load.py` on its pairs, as a machine would that has neither vitbench nor the model's library."""

import runpy
import sys
from collections.abc import Sequence
from importlib import metadata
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
            return LoadScriptAnswer(tuple(needs), _requirements([*job.packages, *needs]))


def _requirements(packages: Sequence[str]) -> tuple[str, ...]:
    """Pins the distribution of each package to the version that was checked. The user's own modules have none."""
    distributions = metadata.packages_distributions()
    names = dict.fromkeys(distributions[package][0] for package in packages if package in distributions)
    # numpy computes nothing that could change, and each of its releases suits only a few Pythons.
    return tuple(name if name == "numpy" else f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)
