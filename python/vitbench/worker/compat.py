"""Wraps private parts of `torch.nn.Module` and the TF32 settings. A format wraps any others that it needs."""

import torch


def set_tf32(allowed: bool) -> None:
    """Turns TF32 on or off. The newer flags are reset first, since the older ones override only some of them."""
    for backend in ("generic", "cuda", "mkldnn"):
        torch._C._set_fp32_precision_setter(backend, "all", "none")
    for operator in ("conv", "rnn"):
        torch._C._set_fp32_precision_setter("mkldnn", operator, "none")
    torch.set_float32_matmul_precision("highest")  # A model's module may have lowered the CPU's too.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def cast_floating(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Casts the module's floating tensors. Unlike `Module.to`, this leaves complex tensors unchanged."""
    return module._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def drop_forward_hook(copy: torch.nn.Module, hook_id: int) -> None:
    """Removes a hook from a shallow copy, but not from the module that the copy shares its hooks with."""
    copy._forward_hooks = copy._forward_hooks.copy()
    del copy._forward_hooks[hook_id]


def has_custom_load_or_eval(module: torch.nn.Module) -> bool:
    """Tells whether the module runs custom code when weights are loaded or when it enters eval mode."""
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
