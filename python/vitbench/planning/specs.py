"""What users name: models by their specs, and files by their paths."""

import os
import re
from pathlib import Path
from typing import Any

from vitbench.records.case import Model, Source
from vitbench.records.errors import UsageError

LIBRARIES = (Source.TIMM, Source.TORCHVISION, Source.HF, Source.VIT_PYTORCH)
_TIMM_STORES = ("local-dir", "hf-hub")


def parse_model(spec: str, folder: Path = Path()) -> Model:
    spec = spec.strip()
    if spec.lower().endswith(".toml"):
        raise UsageError(f"{spec} is no model. Give a suite with --suite.")
    head, colon, name = (part.strip() for part in spec.partition(":"))
    if not colon and not re.search(r"\.py$|/", spec, re.IGNORECASE):
        head, name = "timm", head
    if head.lower() in _TIMM_STORES:
        head, name = "timm", spec
    if head.lower() == "timm" and ":" in name:
        return _stored_by_timm(name, folder)
    if name and (source := next((source for source in LIBRARIES if source == head.lower().replace("_", "-")), None)):
        if source is not Source.HF:
            return Model(f"{source}:{name.lower()}", source, name.lower())
        return Model(f"{source}:{name}", source, located(name, folder) or name)
    location, _, name = (part.strip() for part in spec.rpartition(":"))
    if location.endswith(".py") and name.isidentifier():
        return Model(f"{location}:{name}", Source.FILE, name, existing(location, folder, file=True))
    if name.isidentifier() and all(part.isidentifier() for part in location.split(".")):
        return Model(f"{location}:{name}", Source.MODULE, name, location)
    raise UsageError(
        f"{spec!r} names no model. Write timm:NAME, torchvision:NAME, hf:REPO_OR_DIR, vit-pytorch:NAME, "
        "path/file.py:factory or package.module:factory."
    )


def _stored_by_timm(name: str, folder: Path) -> Model:
    """A folder or a repository, which keeps its case and brings its own weights."""
    store, _, place = (part.strip() for part in name.partition(":"))
    store = store.lower().replace("_", "-")
    if store not in _TIMM_STORES or not place:
        raise UsageError(f"'timm:{name}' names no model. Write timm:NAME, timm:local-dir:DIR or timm:hf-hub:REPO.")
    found = located(place, folder) if store == "local-dir" else place
    if found is None or (store == "local-dir" and not os.path.isfile(os.path.join(found, "config.json"))):
        raise UsageError(f"{place} is no folder with a config.json. Check the path.")
    return Model(f"timm:{store}:{place}", Source.TIMM, f"{store}:{found}", pretrained=True)


def located(path: str, folder: Path) -> str | None:
    places = (os.path.normpath(os.path.join(base, os.path.expanduser(path))) for base in (folder, ""))
    return next(filter(os.path.exists, places), None) if path else None


def existing(value: Any, folder: Path, *, file: bool = False) -> str:
    path = located(str(value).strip(), folder)
    if path is None or (file and not os.path.isfile(path)):
        raise UsageError(f"There is no file {value}. Check the path.")
    return path
