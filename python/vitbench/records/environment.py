"""An interpreter and its torch, as a worker finds them."""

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
    public_torchscript: bool
    libraries: dict[str, str]
    """Every installed distribution's version."""
    site_folders: tuple[str, ...]

    def version_of(self, library: str) -> str | None:
        return next(
            (version for name, version in self.libraries.items() if name.lower().replace("_", "-") == library), None
        )
