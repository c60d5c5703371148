"""AOTInductor packages. The C++ runner measures them, and Python must be able to load them too."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from vitbench.worker.formats import compiler_cache, program
from vitbench.worker.formats.exportable import Exportable


def _compile(exported: Any, model: Exportable, file: str, **options: bool) -> None:
    compiler_cache.share(Path(model.compiler_cache), model.device.type)
    # Without this, CPU code keeps the thread count of the job that compiled it, whatever --threads says.
    configs = {"cpp.dynamic_threads": True, "compile_threads": torch.get_num_threads(), **options}
    torch._inductor.aoti_compile_and_package(exported, package_path=file, inductor_configs=configs)


def export(model: Exportable, file: str) -> None:
    _compile(program.export(model), model, file)


def draft_export(model: Exportable, file: str) -> None:
    _compile(program.draft_export(model), model, file)


def max_autotune(model: Exportable, file: str) -> None:
    _compile(program.export(model), model, file, max_autotune=True)


def load(file: str, device: str) -> Any:
    """As the documentation says to, with nothing imported beforehand that a user would not import."""
    index, named = torch.device(device).index, Path(tempfile.mkdtemp(), "model.pt2")
    named.symlink_to(file)  # It refuses any other suffix.
    return torch._inductor.aoti_load_package(str(named), device_index=-1 if index is None else index)


ROUTES = {"export": export, "draft_export": draft_export, "max_autotune": max_autotune}
