"""Every difference between torch releases, and every use of a private name."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import torch

from vitbench.records.errors import UnavailableError

# torch 2.16 removed the public functions. These modules still hold them.
_PRIVATE_TORCHSCRIPT = {"script": "_script", "trace": "_trace", "save": "_serialization", "load": "_serialization"}


def has_public_torchscript() -> bool:
    return all(hasattr(torch.jit, name) for name in _PRIVATE_TORCHSCRIPT)


def jit(name: str) -> Callable[..., Any]:
    """`torch.jit.script`, `trace`, `save` or `load`, wherever this torch keeps it."""
    try:
        home = (
            torch.jit
            if hasattr(torch.jit, name)
            else importlib.import_module(f"torch.jit.{_PRIVATE_TORCHSCRIPT[name]}")
        )
        function: Callable[..., Any] = getattr(home, name)
    except (ImportError, AttributeError):
        raise UnavailableError(f"torch {torch.__version__} has no torch.jit.{name}, public or private.") from None
    return function


def set_tf32(allowed: bool) -> None:
    torch.set_float32_matmul_precision("highest")  # A model's module may have lowered the CPU's too.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def cast_floating(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Unlike `Module.to`, this leaves complex tensors whole."""
    return module._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def drop_forward_hook(copy: torch.nn.Module, hook_id: int) -> None:
    """From a shallow copy, and not from the module that it shares its hooks with."""
    copy._forward_hooks = copy._forward_hooks.copy()
    del copy._forward_hooks[hook_id]


def reacts_to_its_weights(module: torch.nn.Module) -> bool:
    """Whether code of its own runs as weights are loaded, or as it enters eval mode."""
    methods = {"train", "eval", "load_state_dict", "_load_from_state_dict", "set_extra_state"}
    return any(
        layer._load_state_dict_pre_hooks
        or layer._load_state_dict_post_hooks
        or methods & vars(layer).keys()
        or any(
            methods & vars(base).keys() and not base.__module__.startswith(("torch.nn.", "transformers."))
            for base in type(layer).__mro__
        )
        for layer in module.modules()
    )


def draft_problems(program: Any) -> list[str]:
    """What the report of `draft_export` holds against its graph."""
    return [failure.failure_type.name.lower().replace("_", " ") for failure in program._report.failures]


def unguarded_module(program: Any) -> Any:
    """The program's GraphModule, without the submodule that checks inputs and cannot be pickled."""
    return program.module(check_guards=False)


def test_vector_instructions(folder: str) -> None:
    """Inductor compiles a program for each instruction set, unless it finds it in the folder."""
    own_folder = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    from torch._inductor import config, cpu_vec_isa

    config.cpp.cxx = (None, os.environ.get("CXX", "g++"))  # It was read before this job was forked.
    cpu_vec_isa.pick_vec_isa()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = own_folder


def keep_precompiled_headers_in(folder: str) -> None:
    from torch._inductor import codecache

    codecache._HEADER_DIR, codecache._HEADER_LOCK_DIR = folder, os.path.join(folder, "locks")


def set_cuda_home(folder: str) -> None:
    os.environ["CUDA_HOME"] = folder
    from torch.utils import cpp_extension

    cpp_extension.CUDA_HOME = folder  # It is looked for once, on import.


def build_as_for_cuda(source: str) -> None:
    """Compiles and links a C++ file with the flags that inductor gives a package for a GPU."""
    from torch._inductor import config, cpp_builder

    config.cpp.cxx = (None, os.environ.get("CXX", "g++"))
    options = cpp_builder.CppTorchDeviceOptions(device_type="cuda", aot_mode=True)
    cpp_builder.CppBuilder("trial", source, options, os.path.dirname(source)).build()


def start_triton() -> None:
    """It builds its binding to the driver with the C compiler, and looks for its assembler."""
    import triton

    os.environ["TRITON_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    triton.compiler.make_backend(triton.runtime.driver.active.get_current_target()).hash()


def forward_graph(scripted: Any) -> Any:
    """None for a module that the scripted code never calls."""
    return scripted.forward.graph if scripted._c._has_method("forward") else None


def wrap_kernel_timing(decorator: Callable[[Any], Any]) -> None:
    """Every timing that inductor makes on a GPU goes through these methods."""
    from torch._inductor.runtime.benchmarking import benchmarker

    for name in dir(benchmarker):
        if name.startswith("benchmark_gpu"):
            setattr(benchmarker, name, decorator(getattr(benchmarker, name)))
