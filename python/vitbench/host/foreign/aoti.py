"""An AOTI package."""

import json
import re

from vitbench.host.foreign import libraries
from vitbench.host.foreign.archive import Archive
from vitbench.records.foreign import FileFacts

_DEFAULT_MODEL = "model"


def facts_of(archive: Archive) -> FileFacts | None:
    models = dict.fromkeys(match[1] for name in archive.names if (match := re.match(r"data/aotinductor/(.+?)/", name)))
    if not models:
        return None
    labels = [json.loads(archive.read(name)) for name in archive.names if name.endswith("metadata.json")]
    label: dict[str, str] = next((label for label in labels if "AOTI_DEVICE_KEY" in label), {})
    return FileFacts(
        device=label.get("AOTI_DEVICE_KEY"),
        instruction_sets=tuple(label.get("AOTI_CPU_ISA", "").lower().split()),
        libraries=libraries.of_types(archive.text(r"data/aotinductor/.*\.cpp")),
        model_names=(_DEFAULT_MODEL,) if _DEFAULT_MODEL in models else tuple(models),
    )
