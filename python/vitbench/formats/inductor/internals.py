"""The private names of torch's compiler that vitbench uses."""

import os
from collections.abc import Callable, Sequence
from typing import Any


def test_vector_instructions(folder: str) -> None:
    """Runs inductor's CPU test, which compiles a program for each instruction set unless the folder has it cached."""
    job_cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    from torch._inductor import config, cpu_vec_isa

    config.cpp.cxx = (None, os.environ.get("CXX", "g++"))  # It was read before this job was forked.
    cpu_vec_isa.pick_vec_isa()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = job_cache


def keep_precompiled_headers_in(folder: str) -> None:
    from torch._inductor import codecache

    codecache._HEADER_DIR, codecache._HEADER_LOCK_DIR = folder, os.path.join(folder, "locks")


def set_cuda_home(folder: str) -> None:
    os.environ["CUDA_HOME"] = folder
    from torch.utils import cpp_extension

    cpp_extension.CUDA_HOME = folder  # torch looks for it only once, on import.


def build_as_for_cuda(source: str) -> None:
    """Compiles and links a C++ file with the flags that inductor gives a package for a GPU."""
    from torch._inductor import config, cpp_builder

    config.cpp.cxx = (None, os.environ.get("CXX", "g++"))
    options = cpp_builder.CppTorchDeviceOptions(device_type="cuda", aot_mode=True)
    cpp_builder.CppBuilder("trial", source, options, os.path.dirname(source)).build()


def start_triton() -> None:
    """Makes triton build its driver binding with the C compiler and look for its assembler."""
    import triton

    os.environ["TRITON_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    triton.compiler.make_backend(triton.runtime.driver.active.get_current_target()).hash()


def watch_compiled_graphs(on_call: Callable[[Any, Sequence[Any]], None]) -> None:
    """Calls `on_call(graph, arguments)` whenever a graph that `torch.compile` compiles from now on is run."""
    import torch

    compile_graph = torch._TorchCompileInductorWrapper.__call__

    def compile_watched(backend: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_graph(backend, graph, *args, **kwargs)

        # Copy no attributes from `compiled`, because torch would use them to unwrap this function.
        def watched(*arguments: Any) -> Any:
            on_call(graph, arguments)
            return compiled(*arguments)

        return watched

    torch._TorchCompileInductorWrapper.__call__ = compile_watched


def original_of(compiled_module: Any) -> Any:
    return compiled_module._orig_mod


def wrap_kernel_timing(decorator: Callable[[Any], Any]) -> None:
    """Applies the decorator to every method through which inductor times kernels on a GPU."""
    from torch._inductor.runtime.benchmarking import benchmarker

    for name in dir(benchmarker):
        if name.startswith("benchmark_gpu"):
            setattr(benchmarker, name, decorator(getattr(benchmarker, name)))
