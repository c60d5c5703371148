"""AOTI's routes. The runner measures its packages, and Python must be able to load them too."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch

from vitbench.formats.aoti.package import inspect as inspect
from vitbench.formats.aoti.package import weights_for as weights_for
from vitbench.formats.inductor import cuda_toolkit, internals, tuning
from vitbench.formats.inductor.worker import prepare_compiler
from vitbench.formats.origins import rewrite_archive, without_folders
from vitbench.formats.program.worker import draft_program, exported_program
from vitbench.records.user_file import Calling
from vitbench.worker.arguments import rearranged
from vitbench.worker.exportable import Exportable

_CUDA_TEST_SOURCE = "#include <torch/csrc/inductor/aoti_runtime/utils_cuda.h>\nint start() { return cuInit(0); }\n"


def prepare(compiler_cache: str, device: str) -> None:
    prepare_compiler(compiler_cache, device)
    if device != "cpu":
        tuning.ask_for_the_gpu_before_timing_kernels()


def try_compiling_for_gpu(compiler_cache: str) -> Path | None:
    """Compiles a small test in seconds, without a model. Returns the CUDA toolkit used, or None for pip's wheels."""
    toolkit = cuda_toolkit.prepare(Path(compiler_cache))
    (source := Path(tempfile.mkdtemp(), "trial.cpp")).write_text(_CUDA_TEST_SOURCE)
    internals.build_as_for_cuda(str(source))
    internals.start_triton()
    return toolkit


def _compile(program: Any, file: str, **options: bool) -> None:
    # Without this, CPU code keeps the thread count of the job that compiled it.
    configs = {"cpp.dynamic_threads": True, "compile_threads": torch.get_num_threads(), **options}
    torch._inductor.aoti_compile_and_package(program, package_path=file, inductor_configs=configs)
    rewrite_archive(file, without_folders)


def by_export(model: Exportable, file: str) -> None:
    _compile(exported_program(model), file)


def by_draft_export(model: Exportable, file: str) -> None:
    _compile(draft_program(model), file)


def by_freezing(model: Exportable, file: str) -> None:
    _compile(exported_program(model), file, freezing=True)


def by_max_autotune(model: Exportable, file: str) -> None:
    _compile(exported_program(model), file, max_autotune=True)


def by_int8(model: Exportable, file: str) -> None:
    """Quantises only the linear layers' weights, by channel. Without VNNI, int8 inputs are far slower than floats."""
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model.module, Int8WeightOnlyConfig(set_inductor_config=False))
    _compile(exported_program(model), file)


def load(file: str, device: str, calling: Calling) -> Any:
    """Loads a package as torch's documentation says to, importing nothing first that a user would not import."""
    index, path = torch.device(device).index, Path(file)
    if path.suffix != ".pt2":  # The loader refuses any other suffix.
        (path := Path(tempfile.mkdtemp(), "model.pt2")).symlink_to(file)
    loader = torch._inductor.aoti_load_package
    if calling.model_name is not None:
        from torch._inductor.package import load_package

        loader = functools.partial(load_package, model_name=calling.model_name)
    package = loader(str(path), device_index=-1 if index is None else index)
    if calling.weights is not None:
        weights = torch.load(calling.weights, weights_only=True, map_location=device)
        package.load_constants(weights, check_full_update=True)
    if calling.inputs is None:
        return package
    structure = torch.utils._pytree.treespec_loads(package.loader.get_call_spec()[0])
    return rearranged(package, structure, calling, [None] * len(calling.inputs))
