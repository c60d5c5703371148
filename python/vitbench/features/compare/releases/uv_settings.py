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
_LOCATION_KEYS = ("index", "url", "index-url", "extra-index-url", "find-links", "cache-dir", "cert")
_FROM_PIP = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS",),
    "cert": ("SSL_CERT_FILE",),
}


@dataclass(frozen=True)
class UvSettings:
    table: Mapping[str, Any]
    """The settings, laid out as in a uv.toml."""
    variables: Mapping[str, str]
    """The environment variables for uv. It must see no other variable that starts with UV_."""

    @classmethod
    def of_user(cls, workdir: Path) -> "UvSettings":
        table: dict[str, Any] = {}
        for folder, file_table in _tables(workdir):
            table = _merged(table, _source_settings(file_table, folder))
        variables = {
            name: value
            for name, value in os.environ.items()
            if name in _INDEX_VARIABLES or _OTHER_VARIABLES.fullmatch(name)
        }
        return cls(table, {**_from_pip(_keys_in(table)), **variables})

    def without(self, *keys: str) -> "UvSettings":
        """Returns a copy without the named settings, or without any index setting if none is named."""
        names = [f"UV_{key.upper().replace('-', '_')}" for key in keys] or _INDEX_VARIABLES
        variables = {name: value for name, value in self.variables.items() if name not in names}
        return UvSettings(_without(self.table, keys or _INDEX_KEYS), variables)

    def toml(self) -> str:
        return tomli_w.dumps(self.table)

    def origins(self) -> list[str]:
        """Returns the index settings that identify a release's build, without passwords, which may change daily."""
        tables = (self.table, self.table.get("pip", {}))
        named = [
            table.get(key) for table in tables for key in ("index", "index-url", "extra-index-url", "torch-backend")
        ]
        named += [self.variables.get(name) for name in (*_INDEX_URLS, "UV_TORCH_BACKEND")]
        return [re.sub(r"://[^/@]*@", "://", json.dumps(value, ensure_ascii=False)) for value in named if value]


def _tables(workdir: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Yields the settings that uv would read in `workdir`, each with its folder, highest priority first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield (workdir / named).parent, _read(workdir / named)
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("", "0", "false", "no", "off"):
        yield from _projects_table(workdir)
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        for places in ([user], [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]):
            files = [file for place in places if os.path.isfile(file := Path(place, "uv", "uv.toml"))]
            yield from ((file.parent, _read(file)) for file in files[:1])


def _projects_table(workdir: Path) -> list[tuple[Path, Mapping[str, Any]]]:
    """Returns the nearest project's uv settings, or the workspace root's if the project is a workspace member."""
    chosen: list[tuple[Path, Mapping[str, Any]]] = []
    for folder in (workdir, *workdir.parents):
        project, uv_toml = folder / "pyproject.toml", folder / "uv.toml"
        table = _read(project, or_empty=True).get("tool", {}).get("uv", {})
        members = [path for pattern in table.get("workspace", {}).get("members", ()) for path in folder.glob(pattern)]
        if os.path.isfile(uv_toml) or table:
            nearest = (folder, _read(uv_toml) if os.path.isfile(uv_toml) else table)
            chosen = [nearest] if not chosen or any(map(workdir.is_relative_to, members)) else chosen
    return chosen


def _read(file: Path, *, or_empty: bool = False) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        if or_empty:  # uv too passes over a pyproject.toml that it cannot read.
            return {}
        raise UsageError(
            f"uv's settings in {file} cannot be read: {error}. Mend them, or set UV_NO_CONFIG=1."
        ) from None


def _source_settings(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Keeps the settings for indexes, the network and the cache, and makes their paths absolute."""
    kept = {key: value for key, value in table.items() if key in _INDEX_KEYS or _OTHER_KEYS.fullmatch(key)}
    pip = {"pip": _source_settings(table["pip"], folder)} if isinstance(table.get("pip"), dict) else {}
    return {**_with_absolute_paths(kept, folder), **pip}


def _with_absolute_paths(value: Any, folder: Path) -> Any:
    """Resolves relative paths in a setting against the folder of its settings file."""
    if isinstance(value, dict):
        return {
            key: _with_absolute_paths(item, folder) if key in _LOCATION_KEYS else item for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_absolute_paths(item, folder) for item in value]
    return str(folder / value) if isinstance(value, str) and not re.match(r"\w+:|~|\$", value) else value


def _merged(first: Any, second: Any) -> Any:
    """Merges two settings as uv does. Among indexes with the same name, or several defaults, the first wins."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {**second, **{key: _merged(value, second.get(key)) for key, value in first.items()}}
    if isinstance(first, list) and isinstance(second, list):
        tables = [item for item in first if isinstance(item, dict)]
        used = {(key, table[key]) for table in tables for key in ("name", "default") if table.get(key)}
        return first + [
            item for item in second if not any(isinstance(item, dict) and item.get(key) == value for key, value in used)
        ]
    return first


def _without(table: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: _without(value, keys) if key == "pip" else value for key, value in table.items() if key not in keys}


def _keys_in(table: Mapping[str, Any]) -> set[str]:
    """Returns the keys that the table sets, with its indexes under pip's names for them."""
    indexes = [index for index in table.get("index", ()) if isinstance(index, dict) and not index.get("explicit")]
    return {
        *table,
        *table.get("pip", ()),
        *("index-url" if index.get("default") else "extra-index-url" for index in indexes),
    }


def _from_pip(uv_keys: set[str]) -> dict[str, str]:
    """Translates pip's settings into variables for uv, which ignores a mirror named there. uv's own settings win."""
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
        if value and key not in uv_keys and not any(name in os.environ for name in names):
            settings[names[0]] = ("," if key == "find-links" else " ").join(value.split()) if key != "cert" else value
    # pip looks in all its indexes, where uv stops at the first that has the name.
    if "UV_EXTRA_INDEX_URL" in settings and "index-strategy" not in uv_keys:
        settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return settings
