"""The code that goes with a shipped file. Whatever came from a user goes in as a literal."""

import re
from collections.abc import Mapping, Sequence

from vitbench.core.presenting.excerpt import excerpt
from vitbench.core.presenting.templating import template
from vitbench.features.ship.records import CMAKE_LISTS, CPP_EXAMPLE, LOAD_SCRIPT, PREDICT_SCRIPT, Shipment
from vitbench.formats import FORMATS
from vitbench.formats.standalone import Borrowed, cpp_model_of, source_of
from vitbench.records.manifest import GIVEN_WEIGHTS
from vitbench.records.words import Precision

_GUARDS = "vitbench.features.ship.worker.guards"
_PIXELS = "vitbench.features.ship.worker.pixels"


def names_for(format: str) -> list[str]:
    return [LOAD_SCRIPT, *([CPP_EXAMPLE, CMAKE_LISTS] if cpp_model_of(format) else [])]


def render(shipment: Shipment) -> Mapping[str, str]:
    """Returns the text of load.py, and of the C++ example where the format has one, by file name."""
    loadable = shipment.loadable
    needed = [f"vitbench.formats.{loadable.format}.worker.load"]
    needed += [f"{_GUARDS}.{name}" for name in ("Takes", "guarded", "faults_of")]
    needed += [f"{_GUARDS}.require_hardware"] if shipment.hardware else []
    needed += ["vitbench.worker.compat.set_tf32"] if loadable.reference.device != "cpu" else []
    borrowed = source_of(*needed)
    script_imports = [
        "import types",
        "from pathlib import Path",
        *["import importlib"] * bool(loadable.calling.imports),
    ]
    values = {
        **_template_variables(shipment),
        "calling": vars(loadable.calling),
        "runtime_lines": excerpt(runtime[2], runtime[1]).splitlines(keepends=True)
        if (runtime := loadable.calling.runtime)
        else [],
        "given_weights": GIVEN_WEIGHTS,
        "imports": _sorted_imports(borrowed, script_imports),
        "definitions": re.sub(r"^def load\(", "def load_unguarded(", borrowed.definitions, flags=re.MULTILINE),
        "model": cpp_model_of(loadable.format),
    }
    return {
        name: template("vitbench.features.ship", f"{name}.jinja").render(values) for name in names_for(loadable.format)
    }


def render_predict_script(shipment: Shipment) -> str:
    format = FORMATS[shipment.loadable.format]
    needed = [f"{_PIXELS}.read_image", f"{_PIXELS}.preprocess"]
    borrowed = source_of(
        *needed, *([f"vitbench.formats.{format.name}.serving.open_model"] if format.predicts_with else [])
    )
    imports = ["import functools", "import json", "import sys", "from pathlib import Path"]
    imports += (
        ["import platform"] * bool(shipment.hardware) if format.predicts_with else ["import runpy", "import torch"]
    )
    return template("vitbench.features.ship", f"{PREDICT_SCRIPT}.jinja").render(
        _template_variables(shipment),
        packed=shipment.packed,
        argument=shipment.packed.image_argument,
        without_torch=format.predicts_with is not None,
        imports=_sorted_imports(borrowed, imports),
        definitions=borrowed.definitions,
    )


def packages_for(shipment: Shipment) -> tuple[str, ...]:
    """Returns the packages that `predict.py` imports, or `load.py` where there is none."""
    runtime = FORMATS[shipment.loadable.format].predicts_with
    if shipment.why_no_predict_script:
        return ("torch", "numpy", runtime) if runtime else ("torch",)
    return runtime or "torch", "numpy", "PIL"


def _template_variables(shipment: Shipment) -> dict[str, object]:
    """Returns the values that the templates of all shipped scripts use. `environment` holds the variables to set."""
    loadable = shipment.loadable
    return {
        "environment": FORMATS[loadable.format].environment,
        "shipment": shipment,
        "device": loadable.reference.device,
        "tf32": shipment.cases[0].precision is Precision.TF32,
        "threads": shipment.result.environment.threads or 1,
        "outputs": [output.name for output in loadable.model.facts.answers.outputs],
    }


def _sorted_imports(borrowed: Borrowed, others: Sequence[str]) -> list[str]:
    return sorted({*borrowed.imports, *others}, key=lambda line: (line.startswith("from"), line))
