"""The user's settings for uv and pip that say where packages come from, and none of those that say which are chosen.

A project's overrides, constraints or `exclude-newer` would put another torch in the place of the one that was asked
for, and no flag of uv turns them off alone. So uv is given a settings file of ours, with what is kept of the user's.
"""

import ast
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from vitbench.records.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_INDEX_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy", "torch-backend")
_OTHER_KEYS = re.compile(
    "keyring-provider|native-tls|system-certs|cert|allow-insecure-host|offline|(https?|no)-proxy|cache-dir|no-cache"
    "|link-mode|concurrent-.*"
)
_INDEX_URLS = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_INDEX_VARIABLES = (*_INDEX_URLS, "UV_FIND_LINKS", "UV_INDEX_STRATEGY", "UV_TORCH_BACKEND")
_OTHER_VARIABLES = re.compile(
    "UV_(INDEX_.*|KEYRING_.*|CREDENTIALS_.*|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|OFFLINE|(HTTP|S3|GCS|AZURE)_.*"
    "|.*_TIMEOUT|CACHE_DIR|NO_CACHE|LINK_MODE|CONCURRENT_.*|PREVIEW.*)"
)
_PLACES = ("index", "url", "index-url", "extra-index-url", "find-links", "cache-dir", "cert")
_FROM_PIP = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS",),
    "cert": ("SSL_CERT_FILE",),
}


@dataclass(frozen=True)
class UvSettings:
    table: Mapping[str, Any]
    """As in a uv.toml."""
    variables: Mapping[str, str]
    """uv is to see no other that starts with UV_."""

    @classmethod
    def of_user(cls, workdir: Path) -> "UvSettings":
        table: dict[str, Any] = {}
        for folder, own in _tables(workdir):
            table = _merged(table, _kept(own, folder))
        variables = {
            name: value
            for name, value in os.environ.items()
            if name in _INDEX_VARIABLES or _OTHER_VARIABLES.fullmatch(name)
        }
        return cls(table, {**_from_pip(_keys_in(table)), **variables})

    def without(self, *keys: str) -> "UvSettings":
        """Without those settings, or with none named, without any index."""
        names = [f"UV_{key.upper().replace('-', '_')}" for key in keys] or _INDEX_VARIABLES
        variables = {name: value for name, value in self.variables.items() if name not in names}
        return UvSettings(_without(self.table, keys or _INDEX_KEYS), variables)

    def toml(self) -> str:
        return tomli_w.dumps(self.table)

    def origins(self) -> list[str]:
        """What tells one index's build of a release from another's. A password, which may change daily, does not."""
        tables = (self.table, self.table.get("pip", {}))
        named = [
            table.get(key) for table in tables for key in ("index", "index-url", "extra-index-url", "torch-backend")
        ]
        named += [self.variables.get(name) for name in (*_INDEX_URLS, "UV_TORCH_BACKEND")]
        return [re.sub(r"://[^/@]*@", "://", json.dumps(value, ensure_ascii=False)) for value in named if value]


def _tables(workdir: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Those that uv would read there, each with its folder. The first counts most."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield (workdir / named).parent, _read(workdir / named)
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("", "0", "false", "no", "off"):
        yield from _projects_table(workdir)
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        for places in ([user], [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]):
            files = [file for place in places if os.path.isfile(file := Path(place, "uv", "uv.toml"))]
            yield from ((file.parent, _read(file)) for file in files[:1])


def _projects_table(workdir: Path) -> list[tuple[Path, Mapping[str, Any]]]:
    """The nearest, unless it lies in a member of a workspace, whose root then counts."""
    found: list[tuple[Path, Mapping[str, Any]]] = []
    for folder in (workdir, *workdir.parents):
        project, own = folder / "pyproject.toml", folder / "uv.toml"
        table = _read(project, or_empty=True).get("tool", {}).get("uv", {})
        members = [path for pattern in table.get("workspace", {}).get("members", ()) for path in folder.glob(pattern)]
        if os.path.isfile(own) or table:
            nearest = (folder, _read(own) if os.path.isfile(own) else table)
            found = [nearest] if not found or any(map(workdir.is_relative_to, members)) else found
    return found


def _read(file: Path, *, or_empty: bool = False) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        if or_empty:  # uv too passes over a pyproject.toml that it cannot read.
            return {}
        raise UsageError(
            f"uv's settings in {file} cannot be read: {error}. Mend them, or set UV_NO_CONFIG=1."
        ) from None


def _kept(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if key in _INDEX_KEYS or _OTHER_KEYS.fullmatch(key)}
    pip = {"pip": _kept(table["pip"], folder)} if isinstance(table.get("pip"), dict) else {}
    return {**_anchored(kept, folder), **pip}


def _anchored(value: Any, folder: Path) -> Any:
    """A relative path starts at the folder of the file that it stands in."""
    if isinstance(value, dict):
        return {key: _anchored(each, folder) if key in _PLACES else each for key, each in value.items()}
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    return str(folder / value) if isinstance(value, str) and not re.match(r"\w+:|~|\$", value) else value


def _merged(first: Any, second: Any) -> Any:
    """As uv merges its files. Of indexes with one name, or several default ones, it takes the first."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {**second, **{key: _merged(value, second.get(key)) for key, value in first.items()}}
    if isinstance(first, list) and isinstance(second, list):
        tables = [each for each in first if isinstance(each, dict)]
        taken = {(key, each[key]) for each in tables for key in ("name", "default") if each.get(key)}
        return first + [
            each
            for each in second
            if not any(isinstance(each, dict) and each.get(key) == value for key, value in taken)
        ]
    return first


def _without(table: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: _without(value, keys) if key == "pip" else value for key, value in table.items() if key not in keys}


def _keys_in(table: Mapping[str, Any]) -> set[str]:
    """By pip's names for them."""
    indexes = [index for index in table.get("index", ()) if isinstance(index, dict) and not index.get("explicit")]
    return {
        *table,
        *table.get("pip", ()),
        *("index-url" if each.get("default") else "extra-index-url" for each in indexes),
    }


def _from_pip(in_uvs_files: set[str]) -> dict[str, str]:
    """uv reads none of pip's settings, and a mirror is most often named there. Its own come first."""
    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    )
    lines = sorted(
        (line.partition("=") for line in listed.stdout.splitlines()), key=lambda line: line[0].startswith(":env:")
    )
    pip = {key.rpartition(".")[2]: str(ast.literal_eval(value)) for key, _, value in lines if value}
    settings = {}
    for key, names in _FROM_PIP.items():
        value = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or pip.get(key)
        if value and key not in in_uvs_files and not any(name in os.environ for name in names):
            settings[names[0]] = ("," if key == "find-links" else " ").join(value.split()) if key != "cert" else value
    # pip looks in all its indexes, where uv stops at the first that has the name.
    if "UV_EXTRA_INDEX_URL" in settings and "index-strategy" not in in_uvs_files:
        settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return settings
