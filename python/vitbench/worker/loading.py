"""Turns a case into a Python callable that takes the model's arguments."""

import importlib
from types import ModuleType
from typing import Any

from vitbench import models
from vitbench.formats import worker_of
from vitbench.models import from_factory
from vitbench.records.job import Loadable
from vitbench.records.words import Precision
from vitbench.worker import compat
from vitbench.worker.inside.opened import Opened
from vitbench.worker.structure import in_the_models_order


def load(loadable: Loadable) -> Any:
    worker = worker_of(loadable.format)
    if loadable.file is None:
        return worker.from_model(models.load(loadable.model), loadable.model)
    import_what_it_needs(loadable)
    return worker.load(loadable.file, loadable.reference.device, loadable.calling)


def load_with_kept_outputs(loadable: Loadable) -> Any:
    """Loads a case so that it returns only the `--output` outputs. In a launch, the core picks them untimed."""
    call, answers = load(loadable), loadable.model.facts.answers
    if not loadable.may_return_all_outputs:
        return call

    def call_and_select(*inputs: Any) -> Any:
        outputs = in_the_models_order(result := call(*inputs), answers.all_outputs)
        if len(outputs) != len(answers.all_outputs):
            return result
        return {
            output.name: outputs[index] for output, index in zip(answers.outputs, answers.kept_outputs, strict=True)
        }

    return call_and_select


def look_inside(loadable: Loadable) -> Opened:
    """Opens a saved file with its format's `contents` module, to inspect its weights and layers."""
    import_what_it_needs(loadable)
    contents = contents_of(loadable.format)
    opened: Opened = contents.open_file(loadable.file, loadable.reference.device, loadable.calling)
    return opened


def import_what_it_needs(loadable: Loadable) -> None:
    from_factory.make_importable(loadable.reference.model)
    for name in loadable.calling.imports:
        importlib.import_module(name)
    compat.set_tf32(loadable.model.precision is Precision.TF32)  # An import may have set the flags.


def contents_of(format: str) -> ModuleType:
    """Returns the module that looks inside a format's files."""
    return importlib.import_module(f"vitbench.formats.{format}.contents")
