"""One interpreter with its torch, its devices and its native build."""

import contextlib
import os
import platform
import shutil
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

import vitbench
from vitbench.formats import NEEDS
from vitbench.formats.description import Format
from vitbench.records.case import digest
from vitbench.records.environment import CudaDevice, Installation
from vitbench.records.errors import Failure, UsageError
from vitbench.records.finding import Finding, Kind
from vitbench.records.job import INSTRUCTION_TESTS, InstallationJob
from vitbench.records.manifest import Hardware
from vitbench.records.result import Environment
from vitbench.system import allocator, cache, files, machine, nvml
from vitbench.system.locks import GpuLock
from vitbench.system.native import NativeBuild
from vitbench.system.processes import StoppedError
from vitbench.system.progress import Progress
from vitbench.system.workers import Imported, Workers, job_variables

OLDEST_TORCH = (2, 9)
_NOTED_LIBRARIES = ("torchvision", "timm", "transformers", "vit-pytorch", "numpy", "triton", *NEEDS)


@dataclass(frozen=True)
class _CachedInstallation:
    installation: Installation
    site_times: list[int]


@dataclass(frozen=True)
class Toolchain:
    workers: Workers
    installation: Installation
    gpus: tuple[nvml.Gpu, ...]
    native: NativeBuild

    def resolve(self, device: str) -> str:
        """Turns `auto` into a device, and refuses one that is not there."""
        if device == "auto":
            hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            device = "cuda" if self.installation.devices or (self.gpus and not hidden) else "cpu"
        if (problem := self.device_problem(device)) is not None:
            raise UsageError(problem)
        return device

    def device_problem(self, device: str) -> str | None:
        """Returns why this torch cannot use the device and what to do about it, or None if it can."""
        installation = self.installation
        if device == "cpu" or self.cuda_device(device) is not None:
            return None
        if installation.devices:
            return f"There is no {device}: torch sees {len(installation.devices)} GPU(s), counted from cuda:0."
        if not self.gpus:
            return (
                "There is no CUDA GPU here: no NVIDIA driver answers with one. "
                "Use --device cpu, or see `vitbench doctor`."
            )
        why = "It is a CPU build" if installation.cuda is None else installation.cuda_problem or "CUDA finds no device"
        return (
            f"torch {installation.torch} cannot use the {self.gpus[0].name} (driver {self.gpus[0].driver}): "
            f"{why.rstrip('.')}. "
            "Install a CUDA build of torch that fits the driver, check CUDA_VISIBLE_DEVICES, or use --device cpu."
        )

    def cuda_device(self, device: str) -> CudaDevice | None:
        index, devices = int(device.partition(":")[2] or 0), self.installation.devices
        return devices[index] if device != "cpu" and index < len(devices) else None

    def hardware(self, device: str) -> Hardware:
        cuda = self.cuda_device(device)
        return Hardware(machine.cpu_features(), cuda.capability if cuda else None)

    @property
    def compiler_cache(self) -> Path:
        key = digest(
            self.installation.torch_folder, self.installation.torch_commit, self.native.compiler, machine.cpu_features()
        )
        return files.cache_folder() / "inductor" / f"{self.installation.torch}-{key[:12]}"

    @property
    def loader_settings(self) -> dict[str, str]:
        """Points Inductor at its cached tests of the CPU's instructions, which loading compiled code would rerun."""
        return {"TORCHINDUCTOR_CACHE_DIR": str(self.compiler_cache / INSTRUCTION_TESTS)}

    def removed_api_finding(self, format: Format) -> Finding | None:
        """Returns a finding if this torch has removed public functions that users of the format call."""
        removed, installation = format.removed_functions, self.installation
        if removed is None or set(removed.names).isdisjoint(installation.removed_functions):
            return None
        return Finding(Kind.REMOVED_API, f"torch {installation.torch} {removed.message}", removed.remedy)

    def build_runner_in_background(self) -> None:
        """Starts any missing native build in the background. Its first user waits for it, or hits its error again."""

        def build() -> None:
            with contextlib.suppress(UsageError, StoppedError, OSError):
                self.native.ensure(self.workers)

        threading.Thread(target=build, daemon=True).start()

    def require_runner(self, progress: Progress) -> None:
        if not self.native.is_built:
            progress.phase("Building the C++ runner, once for each torch", 1)
            with progress.step(f"torch {self.installation.torch}"):
                self.native.ensure(self.workers)

    def environment(self, devices: Iterable[str], threads: int, cuda_graphs: bool = False) -> Environment:
        installation = self.installation
        cuda = next(filter(None, map(self.cuda_device, sorted(devices))), None)
        gpu = next((gpu for gpu in self.gpus if cuda and gpu.uuid == cuda.uuid), None)
        return Environment(
            torch=installation.torch,
            device_name=cuda.name if cuda else machine.cpu_name(),
            torch_commit=installation.torch_commit,
            cuda=installation.cuda,
            cudnn=installation.cudnn,
            driver=self.gpus[0].driver if cuda and self.gpus else None,
            gpu=gpu.name if gpu else None,
            gpu_memory_bytes=gpu.memory_bytes if gpu else None,
            cpu=machine.cpu_name(),
            cpu_cores=len(machine.cores()),
            threads=threads,
            python=installation.python,
            platform=platform.platform(),
            compiler=self.native.compiler.version,
            vitbench=vitbench.__version__,
            commit=machine.commit(self.workers.workdir),
            libraries={name: version for name in _NOTED_LIBRARIES if (version := installation.version_of(name))},
            cuda_graphs=cuda_graphs and cuda is not None,
            allocator=allocator.settings(job_variables(), on_gpu=cuda is not None),
        )


@contextlib.contextmanager
def open_toolchain(python: str, timeout_seconds: float, workdir: Path | None = None) -> Iterator[Toolchain]:
    """Yields the toolchain of an interpreter. On exit, every job that it started is ended."""
    compiler, gpus = machine.compiler(), nvml.gpus()
    with (
        cache.using(*cache.environment_of(python)),
        contextlib.closing(Workers(python, timeout_seconds, workdir)) as workers,
    ):
        installation = find_installation(workers, gpus)
        exclusive = {gpu.uuid for gpu in gpus if gpu.one_process}
        workers.gpu_locks = [
            GpuLock(device.uuid, device.uuid in exclusive, workers.raise_if_stopped) for device in installation.devices
        ]
        native = NativeBuild.of(python, installation, compiler)
        toolchain = Toolchain(workers, installation, gpus, native)
        with cache.using(native.folder, toolchain.compiler_cache):
            native.require_headers()
            yield toolchain


def find_installation(workers: Workers, gpus: tuple[nvml.Gpu, ...]) -> Installation:
    """Describes the workers' torch. That imports it, so the answer is cached until a package or a GPU changes."""
    settings = [
        os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTHONPATH", "LD_LIBRARY_PATH")
    ]
    code = files.source_digests(files.PACKAGE / "worker" / "installation.py", files.PACKAGE / "formats")
    file = files.cache_folder() / "installations" / f"{digest(workers.python, gpus, settings, code)[:24]}.json"
    cached = files.read_record(file, _CachedInstallation)
    if cached is not None and cached.site_times == _site_times(cached.installation):
        return cached.installation

    usual_timeout, workers.timeout_seconds = workers.timeout_seconds, max(workers.timeout_seconds, 300)
    installation = workers.call(InstallationJob(), Installation, Imported.TORCH)
    workers.timeout_seconds = usual_timeout
    if isinstance(installation, Failure):
        raise UsageError(
            f"torch cannot be imported by {workers.python}: "
            f"{installation.reason}\nRun `pip install torch torchvision timm` there."
        )
    if Version(installation.torch).release < OLDEST_TORCH:
        raise UsageError(
            f"vitbench needs torch 2.9 or later, and {workers.python} has {installation.torch}. "
            "Run `pip install -U torch`."
        )
    if installation.devices or not gpus:  # A GPU that failed to start may start the next time.
        with contextlib.suppress(OSError):  # A read-only cache only costs this import again.
            files.write_record(file, _CachedInstallation(installation, _site_times(installation)))
    return installation


def _site_times(installation: Installation) -> list[int]:
    """Returns the modification times of the site folders and of torch, which change when a package is installed."""
    watched = [*installation.site_folders, os.path.join(installation.torch_folder, "version.py")]
    return [os.stat(path).st_mtime_ns if os.path.exists(path) else 0 for path in watched]


def interpreter(path: str) -> str:
    """Returns the absolute path of a Python or a venv's Python. Links are not followed, as they lead out of a venv."""
    executable = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if executable is None:
        raise UsageError(f"There is no Python interpreter at {path}. Give the path of one that has torch.")
    return os.path.abspath(executable)
