"""Reads the memory allocator's settings, which change a launch's speed by several percent."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

_HOST_VARIABLES = re.compile(r"GLIBC_TUNABLES|(JE_|TC|MI)?MALLOC_.*|PYTHONMALLOC|THP_MEM_ALLOC_ENABLE")
_GPU_VARIABLES = re.compile(r"PYTORCH_(CUDA_)?ALLOC_CONF|PYTORCH_NO_CUDA_MEMORY_CACHING")
_HUGE_PAGES, _ALWAYS_PRELOADED = Path("/sys/kernel/mm/transparent_hugepage/enabled"), Path("/etc/ld.so.preload")


def settings(variables: Mapping[str, str], *, on_gpu: bool) -> dict[str, str]:
    """Returns the normalised allocator settings of a process that is started with these environment variables."""
    values = {
        name: value
        for name, value in variables.items()
        if _HOST_VARIABLES.fullmatch(name) or (on_gpu and _GPU_VARIABLES.fullmatch(name))
    }
    tunables = dict(pair.partition("=")[::2] for pair in values.get("GLIBC_TUNABLES", "").split(":") if pair)
    values["GLIBC_TUNABLES"] = ":".join(f"{name}={value}" for name, value in sorted(tunables.items()))
    # Only the name counts, because in CI a library's folder can be new every night.
    preloaded = re.split(r"[\s:]+", f"{variables.get('LD_PRELOAD', '')} {_text_of(_ALWAYS_PRELOADED)}")
    names = dict.fromkeys(Path(library).name for library in preloaded)
    values["preloaded"] = " ".join(name for name in names if re.search("alloc|hoard|hugetlb|scudo|asan", name))
    values["transparent_hugepage"] = _huge_pages()
    return {name: value for name, value in sorted(values.items()) if value}


def _huge_pages() -> str:
    if re.search(r"THP_enabled:\s*0", _text_of(Path("/proc/self/status"))):  # Launches inherit this.
        return "never"
    chosen = re.search(r"\[(\w+)\]", _text_of(_HUGE_PAGES))
    return chosen[1] if chosen else ""


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace")
    return ""
