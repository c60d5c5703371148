"""Builds the runner and the Python module on first use, because libtorch has no stable C++ ABI."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vitbench.records.case import digest
from vitbench.records.environment import Installation
from vitbench.records.errors import UsageError
from vitbench.system import files, machine
from vitbench.system.scratch import Scratch
from vitbench.system.workers import Workers

_RUNNER, _MODULE = "vitbench-runner", "_vitbench_core.so"
_BUILD_SECONDS = 1800
_MAX_BUILD_JOBS = 8


def _sources() -> Path:
    """Returns the root of the C++ sources: inside the package for a wheel, else the top of the checkout."""
    shipped = files.PACKAGE / "_native"
    return shipped if shipped.is_dir() else files.PACKAGE.parents[1]


def parity_source() -> str:
    """Returns the C++ code that compares outputs as one source text, for use in a standalone program."""
    text = "".join((_sources() / "cpp" / "core" / name).read_text("utf-8") for name in ("parity.h", "parity.cpp"))
    return text.replace("#pragma once\n", "").replace('#include "core/parity.h"\n', "")


def _package_folder(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise UsageError(f"The build needs {name}. Run `pip install {name.replace('_', '-')}`.")
    return spec.submodule_search_locations[0]


@dataclass(frozen=True)
class NativeBuild:
    python: str
    installation: Installation
    compiler: machine.Compiler
    folder: Path

    @classmethod
    def of(cls, python: str, installation: Installation, compiler: machine.Compiler) -> "NativeBuild":
        code = files.source_digests(
            _sources() / "CMakeLists.txt",
            *(_sources() / "cpp" / part for part in ("core", "formats", "runner", "bindings")),
        )
        key = digest(
            installation.torch_folder,
            installation.torch,
            installation.torch_commit,
            installation.python,
            compiler,
            code,
        )
        return cls(python, installation, compiler, files.cache_folder() / "native" / f"{installation.torch}-{key[:12]}")

    @property
    def runner(self) -> Path:
        return self.folder / _RUNNER

    @property
    def is_built(self) -> bool:
        return self.runner.is_file() and (self.folder / _MODULE).is_file()

    def stray_libraries(self) -> list[str]:
        """Returns the torch libraries that the runner would load from another installation in this environment."""
        environment = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}  # The loader then lists them, and runs nothing.
        listed = subprocess.run([self.runner], env=environment, capture_output=True, text=True, check=False).stdout
        torch_lib = Path(self.installation.torch_folder, "lib")
        paths = map(Path, re.findall(r"^\t(?:\S+ => )?(.*/lib(?:torch|c10)(?:_cpu|_cuda)?\.so) \(", listed, re.M))
        return [str(path) for path in paths if path.resolve() != (torch_lib / path.name).resolve()]

    def require_headers(self) -> None:
        if not self.is_built and not Path(self.installation.python_headers, "Python.h").is_file():
            raise UsageError(
                f"Python.h is not in {self.installation.python_headers}. "
                "Install Python's headers (on Debian and Ubuntu: apt-get install python3-dev)."
            )

    def ensure(self, workers: Workers) -> None:
        """Builds the runner and the Python module under a lock, unless they are already built."""
        if self.is_built:
            return
        self.require_headers()
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            if self.is_built:
                return
            with contextlib.closing(Scratch(self.folder)) as work:
                for command in self._commands(work.folder):
                    self._run(workers, command)
                for file in [*work.folder.glob("*.so"), *work.folder.glob("*.unavailable"), work.folder / _RUNNER]:
                    file.replace(self.folder / file.name)

    def _commands(self, work: Path) -> list[list[str]]:
        import cmake
        import ninja

        program = str(Path(cmake.CMAKE_BIN_DIR, "cmake"))
        settings = {
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja"),
            "CMAKE_CXX_COMPILER": self.compiler.path,
            "Python_EXECUTABLE": self.python,
            "TORCH_PACKAGE": self.installation.torch_folder,
            "PYBIND11_PACKAGE": _package_folder("pybind11"),
            "NLOHMANN_JSON_PACKAGE": _package_folder("nlohmann_json"),
            "VITBENCH_TESTS": "OFF",
        }
        defined = [f"-D{name}={value}" for name, value in settings.items()]
        return [
            [program, "-G", "Ninja", "-S", str(_sources()), "-B", str(work), *defined],
            [program, "--build", str(work), "-j", str(min(_MAX_BUILD_JOBS, machine.default_jobs()))],
        ]

    def _run(self, workers: Workers, command: list[str]) -> None:
        with contextlib.closing(workers.start_program(command)) as process:
            with contextlib.suppress(TimeoutError):
                if process.pid and process.wait(time.monotonic() + _BUILD_SECONDS) == 0:
                    return
            log = self.folder / "build.log"
            log.write_text(process.output())
            errors = [line for line in process.output().splitlines() if "error" in line.lower()]
        raise UsageError(
            f"The runner did not build against torch {self.installation.torch} with {self.compiler.version}. "
            f"{errors[0].strip()[:300] if errors else ''}\nIt needs a C++20 compiler (set CXX to choose one), "
            f"2 GB of memory and some disk space. The end of the output is in {log}."
        )
