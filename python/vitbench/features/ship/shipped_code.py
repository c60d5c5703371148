"""The code that goes with a shipped file. Whatever came from a user goes in as a literal."""

import re
from collections.abc import Mapping

from vitbench.core.presenting.excerpt import excerpt
from vitbench.core.presenting.templating import template
from vitbench.features.ship.records import CMAKE_LISTS, CPP_EXAMPLE, LOAD_SCRIPT, Shipment
from vitbench.formats import FORMATS
from vitbench.formats.standalone import cpp_model_of, source_of
from vitbench.records.manifest import GIVEN_WEIGHTS
from vitbench.records.words import Precision

_GUARDS = "vitbench.features.ship.worker.guards"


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
    environment = FORMATS[loadable.format].environment
    values = {
        "environment": environment,
        "shipment": shipment,
        "device": loadable.reference.device,
        "tf32": shipment.cases[0].precision is Precision.TF32,
        "outputs": [output.name for output in loadable.model.facts.answers.outputs],
        "calling": vars(loadable.calling),
        "runtime_lines": excerpt(runtime[2], runtime[1]).splitlines(keepends=True)
        if (runtime := loadable.calling.runtime)
        else [],
        "given_weights": GIVEN_WEIGHTS,
        "imports": sorted({*borrowed.imports, *script_imports}, key=lambda line: (line.startswith("from"), line)),
        "definitions": re.sub(r"^def load\(", "def load_unguarded(", borrowed.definitions, flags=re.MULTILINE),
        "model": cpp_model_of(loadable.format),
    }
    return {
        name: template("vitbench.features.ship", f"{name}.jinja").render(values) for name in names_for(loadable.format)
    }
