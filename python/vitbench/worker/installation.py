"""Describes this interpreter and its torch."""

import importlib
import os
import platform
import sys
import sysconfig
import warnings
from importlib import metadata

import torch

from vitbench.formats import FORMATS
from vitbench.records.environment import CudaDevice, Installation
from vitbench.records.job import InstallationJob


def run(_: InstallationJob) -> Installation:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # The first on the path is the one that is imported.
    installed = reversed(list(metadata.distributions()))
    at_risk = [name for spec in FORMATS.values() if spec.removed_functions for name in spec.removed_functions.names]
    return Installation(
        python=platform.python_version(),
        python_headers=sysconfig.get_path("include"),
        torch=str(torch.__version__),
        torch_commit=torch.version.git_version,
        torch_folder=os.path.dirname(torch.__file__),
        cuda=torch.version.cuda,
        cudnn=torch.backends.cudnn.version() if count else None,
        devices=tuple(_describe(index) for index in range(count)),
        cuda_problem=str(caught[0].message).splitlines()[0] if caught and not count else None,
        removed_functions=tuple(filter(_is_removed, at_risk)),
        libraries={library.name: library.version for library in installed if library.metadata["Name"]},
        site_folders=tuple(folder for folder in sys.path if os.path.isdir(folder)),
    )


def _is_removed(name: str) -> bool:
    module, _, function = name.rpartition(".")
    try:
        return not hasattr(importlib.import_module(module), function)
    except ImportError:
        return True


def _describe(index: int) -> CudaDevice:
    properties = torch.cuda.get_device_properties(index)
    return CudaDevice(properties.name, f"GPU-{properties.uuid}", f"{properties.major}.{properties.minor}")
