"""Gives inductor the CUDA headers and the driver to compile against: a toolkit's, or else those of pip's wheels.

It needs no nvcc, because triton brings its own assembler.
"""

import contextlib
import ctypes
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

import torch

from vitbench.formats.inductor import internals

_HEADERS = ("cuda.h", "cuda_runtime.h", "cuda_fp16.h", "crt/host_config.h", "nv/target")


def prepare(compiler_cache: Path) -> Path | None:
    """Sets up CUDA's driver and headers for inductor. Returns the toolkit that is used, or None for pip's wheels."""
    _expose_driver()
    toolkit = find_complete_toolkit(os.environ, str(torch.version.cuda))
    if toolkit is not None:
        internals.set_cuda_home(str(toolkit))
    elif any((folder / "cuda_runtime.h").is_file() for folder in _wheel_headers()):
        internals.set_cuda_home(str(_toolkit_of_wheels(compiler_cache / "cuda")))
    return toolkit


def find_complete_toolkit(environment: Mapping[str, str], cuda_version: str) -> Path | None:
    """Finds a complete toolkit of this major CUDA version. torch accepts any CUDA_HOME or `nvcc` folder unchecked."""
    if cuda_home := environment.get("CUDA_HOME") or environment.get("CUDA_PATH"):
        folders = [Path(cuda_home).absolute()]
    else:
        nvcc = shutil.which("nvcc", path=environment.get("PATH"))
        folders = [*([Path(nvcc).resolve().parents[1]] if nvcc else []), Path("/usr/local/cuda")]
    return next((folder for folder in folders if _major_version(folder) == cuda_version.partition(".")[0]), None)


def _major_version(toolkit: Path) -> str | None:
    if not all((toolkit / "include" / header).is_file() for header in _HEADERS):
        return None
    match = re.search(rb"#define\s+CUDA_VERSION\s+(\d+)\d{3}\b", (toolkit / "include" / "cuda.h").read_bytes())
    return match[1].decode() if match else None


def _wheel_headers() -> list[Path]:
    """Lists the wheels' include folders, NVIDIA's first. triton's folder adds `crt/`, but may be of an older CUDA."""
    return [
        headers
        for package, pattern in (("nvidia", "*/include"), ("triton", "backends/nvidia/include"))
        if (spec := PathFinder.find_spec(package)) is not None
        for folder in spec.submodule_search_locations or ()
        for headers in sorted(Path(folder).glob(pattern))
    ]


def _toolkit_of_wheels(folder: Path) -> Path:
    """Links the wheels' headers into one folder. Its path must be stable: precompiled headers are cached by flags."""
    (folder / "include").mkdir(parents=True, exist_ok=True)
    for headers in _wheel_headers():
        for entry in headers.iterdir():
            with contextlib.suppress(FileExistsError):
                (folder / "include" / entry.name).symlink_to(entry)
    return folder


def _expose_driver() -> None:
    """Links the driver as `libcuda.so` for the linker and triton (which asks ldconfig). A container may lack both."""
    ctypes.CDLL("libcuda.so.1")
    if driver := re.search(r"/.*/libcuda\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE):
        folder = tempfile.mkdtemp()
        for name in ("libcuda.so", "libcuda.so.1"):
            Path(folder, name).symlink_to(driver[0])
        os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LIBRARY_PATH"), folder]))
        os.environ.setdefault("TRITON_LIBCUDA_PATH", folder)
