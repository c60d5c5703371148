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
    """How the paths start of files that change only with the version of Python, a library or vitbench."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    own = [os.path.join(folder, "") for folder in [*folders, str(Path(__file__).parents[1])]]
    others = (os.path.abspath(folder) for folder in sys.path)
    return (*own, *(start for folder in others if os.path.join(folder, "") not in own for start in _installed(folder)))


@functools.cache
def _installed(folder: str) -> tuple[str, ...]:
    """In a folder that a .pth file or PYTHONPATH adds. It may hold libraries, the user's own code, or both."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return (os.path.join(folder, ""),)
    records = (library.read_text("RECORD") or "" for library in metadata.distributions(path=[folder]))
    names = {name for record in records for name in re.findall(r"^\w[\w.-]*(?:/|\.py(?=,))", record, re.MULTILINE)}
    return tuple(os.path.join(folder, name) for name in sorted(names))


class Dependencies:
    """Listens from its creation to the end of the process."""

    def __init__(self, output_folder: str) -> None:
        self._own = (output_folder, tempfile.gettempdir())
        self._read: set[str] = set()
        self._written: set[str] = set()
        sys.addaudithook(self._hear)
        self._hear_safetensors()

    def files(self, own_package: str | None) -> tuple[str, ...]:
        """`own_package` counts by its files even where it is installed, for its version may stand still."""
        modules = {name: vars(module).get("__file__") for name, module in _imported().items()}
        ignored = (*library_folders(), *(os.path.join(folder, "") for folder in (*_SYSTEM, *self._own)))
        files = {file for file in {*self._read, *filter(None, modules.values())} if not file.startswith(ignored)}
        files |= {file for name, file in modules.items() if file and name.partition(".")[0] == own_package}
        kept = (file for file in files - self._written if os.path.isfile(file) and not file.endswith(".pyc"))
        return tuple(sorted({portable(file) for file in kept}))

    def libraries(self) -> dict[str, str]:
        """Of two of one name, the first on the path is the one that was imported."""
        imported = _imported().keys()
        found = [each.metadata for each in metadata.distributions() if not imported.isdisjoint(_modules_of(each))]
        return {each["Name"]: each["Version"] for each in reversed(found) if each["Name"]}

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self._written if writes else self._read).add(os.path.abspath(arguments[0]))
        elif event in ("subprocess.Popen", "os.system"):  # What a program reads cannot be heard. Its script is named.
            given = [os.fsdecode(each) for each in (arguments if event == "os.system" else arguments[1])]
            words = [*given, *" ".join(given).split()]
            self._read.update(os.path.abspath(word) for word in words if word.endswith((".py", ".sh")))

    def _hear_safetensors(self) -> None:
        """It opens files from Rust, where no audit hook hears it."""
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
    """`packages_distributions` tells the same, and takes over a second to make a path of every installed file."""
    declared = (library.read_text("top_level.txt") or "").split()
    return declared or re.findall(r"\n(\w+)(?:/[^,]*)?\.py,", f"\n{library.read_text('RECORD')}")


def _imported() -> dict[str, Any]:
    return {name: module for name, module in list(sys.modules.items()) if hasattr(module, "__dict__")}


def portable(file: str) -> str:
    """Relative where it lies below the working folder, so that a project can be moved."""
    path = Path(os.path.abspath(file))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
