"""Turns a case into a Python callable that takes the model's arguments."""

import importlib
from typing import Any

from vitbench.formats import worker_of
from vitbench.records.job import Loadable
from vitbench.records.words import Precision
from vitbench.worker import compat, models
from vitbench.worker.inside.opened import Opened
from vitbench.worker.models import from_factory


def load(loadable: Loadable) -> Any:
    worker = worker_of(loadable.format)
    if loadable.file is None:
        return worker.from_model(models.load(loadable.model), loadable.model)
    import_what_it_needs(loadable)
    return worker.load(loadable.file, loadable.reference.device, loadable.calling)


def look_inside(loadable: Loadable) -> Opened:
    import_what_it_needs(loadable)
    contents = importlib.import_module(f"vitbench.formats.{loadable.format}.contents")
    opened: Opened = contents.open_file(loadable.file, loadable.reference.device, loadable.calling)
    return opened


def import_what_it_needs(loadable: Loadable) -> None:
    from_factory.make_importable(loadable.reference.model)
    for name in loadable.calling.imports:
        importlib.import_module(name)
    compat.set_tf32(loadable.model.precision is Precision.TF32)  # An import may have set the flags.
