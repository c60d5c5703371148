"""An interpreter, its torch and its devices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CudaDevice:
    name: str
    uuid: str
    capability: str


@dataclass(frozen=True)
class Installation:
    python: str
    python_headers: str
    torch: str
    torch_commit: str
    torch_folder: str
    cuda: str | None
    cudnn: int | None
    devices: tuple[CudaDevice, ...]
    cuda_problem: str | None
    """What torch said when it could not start CUDA."""
    removed_functions: tuple[str, ...]
    """The public functions that a format's own users call, and that this torch no longer has."""
    libraries: dict[str, str]
    """Every installed distribution's version."""
    site_folders: tuple[str, ...]

    def version_of(self, library: str) -> str | None:
        """Returns a library's installed version, preferring its GPU build if that has a `-gpu` name of its own."""
        versions = {name.lower().replace("_", "-"): version for name, version in self.libraries.items()}
        return versions.get(f"{library}-gpu") or versions.get(library)


@dataclass(frozen=True)
class GpuReading:
    """One NVML reading of a card. A field is None where NVML cannot report it."""

    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: float | None = None
    slowdowns: tuple[str, ...] | None = None
    """Why heat or the hardware holds the clocks down."""
    other_processes: int | None = None
