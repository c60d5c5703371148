"""AOTInductor packages. The C++ runner measures them, and Python must be able to load them too."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch

from vitbench.records.foreign import PLAINLY, Calling
from vitbench.worker.formats import aoti_package, arguments, compiler_cache, cuda_toolkit, program
from vitbench.worker.formats.exportable import Exportable


def _compile(exported: Any, model: Exportable, file: str, **options: bool) -> None:
    compiler_cache.share(Path(model.compiler_cache), model.device.type)
    if model.device.type == "cuda":
        cuda_toolkit.prepare(Path(model.compiler_cache))
    # Without this, CPU code keeps the thread count of the job that compiled it, whatever --threads says.
    configs = {"cpp.dynamic_threads": True, "compile_threads": torch.get_num_threads(), **options}
    torch._inductor.aoti_compile_and_package(exported, package_path=file, inductor_configs=configs)


def export(model: Exportable, file: str) -> None:
    _compile(program.export(model), model, file)


def draft_export(model: Exportable, file: str) -> None:
    _compile(program.draft_export(model), model, file)


def max_autotune(model: Exportable, file: str) -> None:
    _compile(program.export(model), model, file, max_autotune=True)


def load(file: str, device: str, calling: Calling = PLAINLY) -> Any:
    """As the documentation says to, with nothing imported beforehand that a user would not import."""
    index, named = torch.device(device).index, Path(tempfile.mkdtemp(), "model.pt2")
    named.symlink_to(file)  # It refuses any other suffix.
    loader = torch._inductor.aoti_load_package
    if calling.model_name is not None:
        from torch._inductor.package import load_package

        loader = functools.partial(load_package, model_name=calling.model_name)
    package = loader(str(named), device_index=-1 if index is None else index)
    if calling.weights is not None:
        weights = torch.load(calling.weights, weights_only=True, map_location=device)
        package.load_constants(weights, check_full_update=True)
    if calling.inputs is None:
        return package
    structure = torch.utils._pytree.treespec_loads(package.loader.get_call_spec()[0])
    return arguments.rearranged(package, structure, calling, [None] * len(calling.inputs))


inspect = aoti_package.inspect
weights_for = aoti_package.weights_for
ROUTES = {"export": export, "draft_export": draft_export, "max_autotune": max_autotune}
