"""Compiles the libraries for this interpreter's torch, once, into vitbench's cache folder."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import subprocess
from pathlib import Path

from filelock import FileLock

from vitbench.system import files, machine

SOURCES = Path(__file__).parent


class UnsupportedError(Exception):
    pass


@functools.cache
def libraries():
    """The folder of the libraries that need no torch, and the library of operators."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    cuda = [torch.parent / "nvidia/cu13/include", torch.parent / "triton/backends/nvidia/include"]
    if not all(path.exists() for path in [*(folder / "cuda.h" for folder in cuda), torch / "lib/libtorch_cuda.so"]):
        raise UnsupportedError("The simulated GPU needs a wheel of torch for CUDA 13.")
    headers = [f"-isystem{folder}" for folder in cuda]
    on_the_runtime = ["-L.", "-lsimulated_runtime"]
    drivers = _built(
        {
            "libsimulated_runtime.so": (["cards.cpp", "runtime.cpp", "aoti.cpp"], headers),
            "libcuda.so.1": (["driver.cpp"], [*headers, *on_the_runtime]),
            "libnvidia-ml.so.1": (["nvml.cpp"], on_the_runtime),
        },
        "cards.h",
        "stream.h",
    )
    on_torch = [f"-isystem{torch}/include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    return drivers, _built({"liboperators.so": (["operators.cpp"], on_torch)}, "stream.h") / "liboperators.so"


def _built(recipes, *headers):
    """The folder that holds them. A recipe is a library's sources and flags."""
    sources = [*headers, *(source for sources, _ in recipes.values() for source in sources)]
    inputs = [recipes, importlib.metadata.version("torch"), [(SOURCES / name).read_text() for name in sources]]
    folder = files.cache_folder() / "simulated-gpu" / hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "whole").exists():
            for name, (sources, flags) in recipes.items():
                command = [machine.compiler().path, "-std=c++20", "-Wall", "-shared", "-fPIC", f"-Wl,-soname,{name}"]
                subprocess.run([*command, *(SOURCES / s for s in sources), *flags, "-o", name], cwd=folder, check=True)
            (folder / "whole").touch()
    return folder
