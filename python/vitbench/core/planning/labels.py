"""Reads `--labels`: the names of a model's classes, in its order."""

import json
from pathlib import Path

from vitbench.records.errors import UsageError

_MOST_BYTES = 16 << 20
_FORMS = "Give a file with one name a line, or a JSON list."


def read_labels(path: str) -> tuple[str, ...]:
    if Path(path).stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is over the limit of {_MOST_BYTES >> 20} MB. {_FORMS}")
    try:
        text = Path(path).read_text("utf-8-sig").rstrip()
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    names = text.split("\n")
    if path.lower().endswith(".json") or (text.lstrip()[:1] + text[-1:] in ("[]", "{}") and '"' in text):
        try:
            names = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid JSON: {error}. {_FORMS}") from None
    if not isinstance(names, list) or not names or not all(type(name) in (str, int) for name in names):
        raise UsageError(f"{path} holds no list of names. {_FORMS}")
    names = [str(name).strip() for name in names]
    if "" in names:
        raise UsageError(
            f"name {names.index('') + 1} in {path} is empty, which may shift the later ones. Fill it in or remove it."
        )
    return tuple(names)
