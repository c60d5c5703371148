"""`vitbench doctor`: what is there, what is missing, and how to get it."""

import contextlib
import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Iterator

from vitbench.features.upkeep.records import Diagnosis, Health
from vitbench.formats import FORMATS, NEEDS
from vitbench.records.environment import Installation
from vitbench.records.errors import Failure, UsageError
from vitbench.records.job import ToolkitAnswer, ToolkitJob
from vitbench.system import cache, cgroups, files, machine, nvml
from vitbench.system.native import NativeBuild
from vitbench.system.toolchain import Toolchain, find_installation
from vitbench.system.workers import Imported, Workers

_LIBRARIES = {"timm": "timm:", "torchvision": "torchvision:", "transformers": "hf:", "vit-pytorch": "vit-pytorch:"}
_BUILD_TOOLS = ("cmake", "ninja", "pybind11", "nlohmann_json")
_MIN_FREE_BYTES = 2 << 30


def examine(timeout_seconds: float) -> Iterator[Diagnosis]:
    yield Diagnosis("python", Health.FINE, f"{sys.version.split()[0]} at {sys.executable}")
    compiler = None
    try:
        compiler = machine.compiler()
        yield Diagnosis("compiler", Health.FINE, compiler.version)
    except UsageError as error:
        yield Diagnosis("compiler", Health.MISSING, str(error))
    yield _build_tools()
    with contextlib.closing(Workers(sys.executable, timeout_seconds)) as workers:
        try:
            installation = find_installation(workers, gpus := nvml.gpus())
        except (UsageError, OSError) as error:
            yield Diagnosis("torch", Health.MISSING, str(error))
        else:
            yield from _torch(installation)
            native = NativeBuild.of(sys.executable, installation, compiler or machine.Compiler("", ""))
            yield from _devices(Toolchain(workers, installation, gpus, native))
            yield _runner(native)
    yield _cache()


def _build_tools() -> Diagnosis:
    if lacking := [name for name in _BUILD_TOOLS if importlib.util.find_spec(name) is None]:
        return Diagnosis("build tools", Health.MISSING, f"Run `pip install {' '.join(lacking).replace('_', '-')}`.")
    return Diagnosis("build tools", Health.FINE, ", ".join(_BUILD_TOOLS))


def _torch(installation: Installation) -> Iterator[Diagnosis]:
    removed = ", ".join(installation.removed_functions)
    note = f". It has no public {removed}, so private functions are used." if removed else ""
    yield Diagnosis("torch", Health.FINE, f"{installation.torch}{note}")
    for name, prefix in _LIBRARIES.items():
        if version := installation.version_of(name):
            yield Diagnosis(name, Health.FINE, version)
        else:
            health = Health.MISSING if name in ("timm", "torchvision") else Health.OPTIONAL
            yield Diagnosis(name, health, f"`{prefix}` models need it. Run `pip install {name}`.")
    for name in NEEDS:
        version = installation.version_of(name)
        lack = f"It is needed for {', '.join(_formats_needing(name))}. Run `pip install {name}`."
        yield Diagnosis(name, Health.FINE if version else Health.OPTIONAL, version or lack)


def _formats_needing(distribution: str) -> Iterator[str]:
    """Yields each format that needs the distribution, or only the routes that do if its usual routes do not."""
    for format in FORMATS.values():
        if distribution in format.needs_for(None):
            yield format.name
        else:
            yield from (f"{format.name}:{route.name}" for route in format.routes if distribution in route.needs)


def _devices(toolchain: Toolchain) -> Iterator[Diagnosis]:
    quota = "" if (cores := cgroups.cpu_quota()) is None else f", under a quota of {cores:g}"
    yield Diagnosis("cpu", Health.FINE, f"{machine.cpu_name()}, {len(machine.cores())} cores{quota}")
    if (lack := toolchain.device_problem("cuda")) is not None:
        message = lack if toolchain.gpus else "None found, so everything runs on the CPU. A GPU needs NVIDIA's driver."
        yield Diagnosis("gpu", Health.MISSING if toolchain.gpus else Health.OPTIONAL, message)
        return
    driver = f", driver {toolchain.gpus[0].driver}" if toolchain.gpus else ""
    for index, device in enumerate(toolchain.installation.devices):
        yield Diagnosis(f"cuda:{index}", Health.FINE, f"{device.name}, capability {device.capability}{driver}")
    for format in FORMATS.values():
        if format.compiles and format.has_file:
            yield _compile_for_gpu(toolchain, format.name)


def _compile_for_gpu(toolchain: Toolchain, format: str) -> Diagnosis:
    job, compiler = ToolkitJob(format, str(toolchain.compiler_cache)), {"CXX": toolchain.native.compiler.path}
    answer = toolchain.workers.call(job, ToolkitAnswer, Imported.TORCH, environment=compiler)
    if isinstance(answer, Failure):
        message = f"A trial compile for the GPU failed: {answer.reason}\n{answer.remedy or answer.detail}"
        return Diagnosis(format, Health.MISSING, message)
    if answer.folder is not None:
        return Diagnosis(format, Health.FINE, f"compiles for the GPU, with the CUDA toolkit in {answer.folder}")
    message = "compiles for the GPU, with the headers of pip's wheels"
    if named := os.environ.get("CUDA_HOME"):
        message += f". CUDA_HOME={named} is ignored: it is not a full toolkit for CUDA {toolchain.installation.cuda}."
    return Diagnosis(format, Health.FINE, message)


def _runner(native: NativeBuild) -> Diagnosis:
    try:
        native.require_headers()
    except UsageError as error:
        return Diagnosis("runner", Health.MISSING, str(error))
    if native.is_built and (strays := native.stray_libraries()):
        message = (
            f"It would load {', '.join(strays)}, and not the torch in {native.installation.torch_folder}. "
            f"Take that out of LD_PRELOAD and LD_LIBRARY_PATH, or rebuild it: rm -r {shlex.quote(str(native.folder))}"
        )
        return Diagnosis("runner", Health.MISSING, message)
    if native.is_built:
        return Diagnosis("runner", Health.FINE, str(native.runner))
    return Diagnosis("runner", Health.OPTIONAL, "Not built yet. The first `vitbench export` builds it.")


def _cache() -> Diagnosis:
    folder = files.cache_folder()
    nearest = next(place for place in [folder, *folder.parents] if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK) or shutil.disk_usage(nearest).free < _MIN_FREE_BYTES:
        return Diagnosis(
            "cache", Health.MISSING, f"{folder} must be writable, with 2 GB free. VITBENCH_CACHE_DIR names another."
        )
    size = sum(entry.bytes for entry in cache.entries())
    return Diagnosis("cache", Health.FINE, f"{size / 1e6:,.0f} MB in {folder}. `vitbench cache` lists and prunes it.")
