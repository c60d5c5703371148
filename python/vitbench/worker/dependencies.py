"""Notes the files and libraries that a model is made from, so that a change to any of them is noticed."""

import functools
import os
import re
import site
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")


def library_folders() -> tuple[str, ...]:
    """Returns the path prefixes of files that change only with the version of Python, a library or vitbench."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    prefixes = [os.path.join(folder, "") for folder in [*folders, str(Path(__file__).parents[1])]]
    others = (os.path.abspath(folder) for folder in sys.path)
    return (
        *prefixes,
        *(prefix for path in others if os.path.join(path, "") not in prefixes for prefix in _installed_prefixes(path)),
    )


@functools.cache
def _installed_prefixes(folder: str) -> tuple[str, ...]:
    """Returns the path prefixes of the libraries in a .pth or PYTHONPATH folder, which may also hold user code."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return (os.path.join(folder, ""),)
    records = (library.read_text("RECORD") or "" for library in metadata.distributions(path=[folder]))
    names = {name for record in records for name in re.findall(r"^\w[\w.-]*(?:/|\.py(?=,))", record, re.MULTILINE)}
    return tuple(os.path.join(folder, name) for name in sorted(names))


class Dependencies:
    """Records the files that this process opens, from its creation until the process ends."""

    def __init__(self, output_folder: str) -> None:
        self._scratch = (output_folder, tempfile.gettempdir())
        self._read: set[str] = set()
        self._written: set[str] = set()
        sys.addaudithook(self._on_audit_event)
        self._patch_safetensors()

    def files(self, own_package: str | None) -> tuple[str, ...]:
        """Lists the user files read or imported. `own_package` counts even if installed, as edits keep its version."""
        modules = {name: vars(module).get("__file__") for name, module in _imported().items()}
        ignored = (*library_folders(), *(os.path.join(folder, "") for folder in (*_SYSTEM, *self._scratch)))
        files = {file for file in {*self._read, *filter(None, modules.values())} if not file.startswith(ignored)}
        files |= {file for name, file in modules.items() if file and name.partition(".")[0] == own_package}
        kept = (file for file in files - self._written if os.path.isfile(file) and not file.endswith(".pyc"))
        return tuple(sorted({portable(file) for file in kept}))

    def libraries(self) -> dict[str, str]:
        """Returns the version of each imported library. Of two with one name, the first on the path was imported."""
        imported = _imported().keys()
        libraries = [
            library.metadata for library in metadata.distributions() if not imported.isdisjoint(_modules_of(library))
        ]
        return {library["Name"]: library["Version"] for library in reversed(libraries) if library["Name"]}

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if writes else self._read).add(os.path.abspath(arguments[0]))
        elif event in ("subprocess.Popen", "os.system"):  # A child's reads are invisible, so record its script.
            command = [os.fsdecode(part) for part in (arguments if event == "os.system" else arguments[1])]
            words = [*command, *" ".join(command).split()]
            self._read.update(os.path.abspath(word) for word in words if word.endswith((".py", ".sh")))

    def _patch_safetensors(self) -> None:
        """Patches safetensors to record its reads. It opens files from Rust, which no audit hook sees."""
        try:
            import safetensors.torch
        except ImportError:
            return
        original = safetensors.safe_open

        def safe_open(filename: str, *args: Any, **kwargs: Any) -> Any:
            self._read.add(os.path.abspath(filename))
            return original(filename, *args, **kwargs)

        for module in _imported().values():
            if vars(module).get("safe_open") is original:
                vars(module)["safe_open"] = safe_open


def _modules_of(library: metadata.Distribution) -> list[str]:
    """Lists a library's top-level modules. `packages_distributions` does too, but takes over a second."""
    declared = (library.read_text("top_level.txt") or "").split()
    return declared or re.findall(r"\n(\w+)(?:/[^,]*)?\.py,", f"\n{library.read_text('RECORD')}")


def _imported() -> dict[str, Any]:
    return {name: module for name, module in list(sys.modules.items()) if hasattr(module, "__dict__")}


def portable(file: str) -> str:
    """Makes a path relative if it lies below the working folder, so that a project can be moved."""
    path = Path(os.path.abspath(file))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
