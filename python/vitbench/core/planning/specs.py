"""Parses model specs and resolves the paths that users give."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

from vitbench.formats import FORMATS
from vitbench.records.case import Model, Source
from vitbench.records.errors import UsageError

LIBRARIES = (Source.TIMM, Source.TORCHVISION, Source.HF, Source.VIT_PYTORCH)
_TIMM_STORES = ("local-dir", "hf-hub")


def parse_model(spec: str, folder: Path = Path()) -> Model:
    spec = spec.strip()
    if spec.lower().endswith(".toml"):
        raise UsageError(f"{spec} is no model. Give a suite with --suite.")
    if (kwarg := re.match(r"(\w+)\s*=", spec)) and not located(spec.rpartition(":")[0], folder):
        raise UsageError(f"{kwarg[1]}=… names no model. Put --model-kwargs before each KEY=VALUE.")
    head, colon, name = (part.strip() for part in spec.partition(":"))
    if not colon and not re.search(r"\.py$|/", spec, re.IGNORECASE):
        head, name = "timm", head
    if head.lower() in _TIMM_STORES:
        head, name = "timm", spec
    if head.lower() == "timm" and ":" in name:
        return _parse_timm_location(name, folder)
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


def parse_held_against(model: str | None, pairs: str | None) -> Model:
    """Parses what `check` compares files with: a model's code, an older file, or saved pairs."""
    if (model is None) == (pairs is None):
        raise UsageError("Give either --model, with the model or an older file, or --pairs, with saved answers.")
    if model is None:
        return Model(existing(pairs, Path(), file=True), Source.PAIRS, "")
    spec, suffixes = (model.strip(), tuple(Path(route.file).suffix for fmt in FORMATS.values() for route in fmt.routes))
    path = located(spec, Path())
    is_a_file = path is not None and os.path.isfile(path) and not spec.lower().endswith((".py", ".toml"))
    # A bare word is a timm model name, unless a file of that name is an export.
    if is_a_file and (re.search("[./]", spec) or zipfile.is_zipfile(str(path))):
        return Model(str(path), Source.OLD_FILE, "")
    if spec.lower().endswith(suffixes) and ":" not in spec:
        raise UsageError(f"There is no file {spec}. Check the path.")
    return parse_model(spec)


def _parse_timm_location(name: str, folder: Path) -> Model:
    """Parses `local-dir:DIR` or `hf-hub:REPO`. The location is case-sensitive and brings its own weights."""
    store, _, place = (part.strip() for part in name.partition(":"))
    store = store.lower().replace("_", "-")
    if store not in _TIMM_STORES or not place:
        raise UsageError(f"'timm:{name}' names no model. Write timm:NAME, timm:local-dir:DIR or timm:hf-hub:REPO.")
    location = located(place, folder) if store == "local-dir" else place
    if location is None or (store == "local-dir" and not os.path.isfile(os.path.join(location, "config.json"))):
        raise UsageError(f"{place} is no folder with a config.json. Check the path.")
    return Model(f"timm:{store}:{place}", Source.TIMM, f"{store}:{location}", pretrained=True)


def located(path: str, folder: Path) -> str | None:
    """Returns the path if it exists relative to `folder` or else to the current directory, and None otherwise."""
    places = (os.path.normpath(os.path.join(base, os.path.expanduser(path))) for base in (folder, ""))
    return next(filter(os.path.exists, places), None) if path else None


def existing(value: Any, folder: Path, *, file: bool = False) -> str:
    path = located(str(value).strip(), folder)
    if path is None or (file and not os.path.isfile(path)):
        raise UsageError(f"There is no file {value}. Check the path.")
    return path
