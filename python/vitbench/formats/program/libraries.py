"""Finds the libraries that an exported graph refers to, and that a fresh Python has not imported."""

import re

_TORCH_NAMESPACES = {"aten", "prims", "higher_order"}
_PYTHON_TYPES = re.compile(r"builtins\.\w+|collections\.(OrderedDict|defaultdict|deque)")
# Where torch keeps operators of its own that `import torch` does not register.
_OPERATOR_MODULES = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed"}


def of_types(structures: str) -> tuple[str, ...]:
    """Lists the modules of the custom classes in serialised pytree specs. Each is registered by its import path."""
    names = re.findall(r'"type": "([^"]+)", "context"', structures.replace('\\"', '"'))
    return tuple(dict.fromkeys(name.rpartition(".")[0] or name for name in names if not _PYTHON_TYPES.fullmatch(name)))


def of_operators(code: str) -> tuple[str, ...]:
    """Lists the libraries of the custom operators in the code. Their namespace is usually its library's name."""
    namespaces = dict.fromkeys(re.findall(r"torch\.ops\.(\w+)\.", code))
    return tuple(_OPERATOR_MODULES.get(name, name) for name in namespaces if name not in _TORCH_NAMESPACES)
