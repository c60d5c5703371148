"""The faults, and the right variants, as rewrites of an exported ATen graph.

The list of faults was fixed before anything was scored. Tune the rule, never this list.
"""

import copy
import math

import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_map

aten = torch.ops.aten
GELU, NORM, LINEAR, CONV, ATTENTION, ADD = (
    aten.gelu, aten.layer_norm, aten.linear, aten.conv2d, aten.scaled_dot_product_attention, aten.add,
)  # fmt: skip


def rewrite(operator, replacement, *, one=False, where=lambda node: True):
    """Replaces every call of an operator, or the middle one. It gives None where the model has no such call."""

    def apply(module, example):
        graph = copy.deepcopy(module.graph)
        nodes = [node for node in graph.nodes if node.target is operator and where(node)]
        for node in nodes[len(nodes) // 2 :][:1] if one else nodes:
            node.target = replacement
        return torch.fx.GraphModule(module, graph) if nodes else None

    return apply


def around(call):
    """Wraps the whole graph in `call(module, x, example, memory)`."""

    def apply(module, example):
        memory = {}
        return lambda x: call(module, x, example, memory)

    return apply


def shape(value):
    return value.meta["val"].shape


def has_bias(node):
    return len(node.args) > 2 and node.args[2] is not None


def is_square(node):
    return shape(node.args[1])[0] == shape(node.args[1])[1]


def is_residual(node):
    return all(getattr(value, "op", None) == "call_function" for value in node.args) and shape(node.args[0]) == shape(
        node.args[1]
    )


def adds_positions(node):
    return "pos_embed" in str(getattr(node.args[1], "target", ""))


def has_mask(node):
    return len(node.args) > 3 and node.args[3] is not None


def norm_by_hand(x, sizes, weight=None, bias=None, eps=1e-5, *_, centre=True, correction=0):
    wide = x.float() - x.float().mean(-1, keepdim=True) * centre
    normed = wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) / (x.shape[-1] - correction) + eps)
    return (normed * weight + (0 if bias is None else bias)).to(x.dtype)


def attention_by_hand(q, k, v, mask=None, *_, axis=-1, scale=None, **__):
    scores = (q * (scale or q.shape[-1] ** -0.5)) @ k.transpose(-2, -1)
    return (scores if mask is None else scores + mask).softmax(axis) @ v


def as_tf32(x):
    return (
        ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) if x.dtype == torch.float32 else x
    )


def as_int8(weight):
    step = weight.abs().amax(1, keepdim=True).float() / 127 + 1e-30
    return ((weight / step).round() * step).to(weight.dtype)


def without_last(values):
    values = values.contiguous()
    values.view(-1)[-values.shape[-1] :] = 0
    return values


def stale(module, x, example, memory):
    answer, memory["last"] = memory.get("last"), module(x)
    return memory["last"] if answer is None else answer


def drifting(module, x, example, memory):
    memory["calls"] = memory.get("calls", 0) + 1
    return module(x) if memory["calls"] < 3 else module(x) * 1.1


def one_nan(module, x, example, memory):
    answer = module(x).clone()
    answer.view(-1)[-1] = math.nan
    return answer


FAULTS = {
    "tanh GELU": rewrite(GELU, lambda x, **_: F.gelu(x, approximate="tanh")),
    "sigmoid GELU": rewrite(GELU, lambda x, **_: x * torch.sigmoid(1.702 * x)),
    "epsilon ten times too large": rewrite(NORM, lambda x, s, w, b, eps=1e-5, *_: F.layer_norm(x, s, w, b, 10 * eps)),
    "unbiased variance": rewrite(NORM, lambda *args: norm_by_hand(*args, correction=1)),
    "one norm keeps its mean": rewrite(NORM, lambda *args: norm_by_hand(*args, centre=False), one=True),
    "one norm loses its affine": rewrite(NORM, lambda x, s, w, b, eps=1e-5, *_: F.layer_norm(x, s, eps=eps), one=True),
    "one attention loses its scale": rewrite(ATTENTION, lambda *args, **_: ATTENTION(*args, scale=1.0), one=True),
    "attention scaled by the whole width": rewrite(
        ATTENTION, lambda q, *args, **_: ATTENTION(q, *args, scale=(2 * q.shape[-1]) ** -0.5)
    ),
    "one softmax over the wrong axis": rewrite(
        ATTENTION, lambda *args, **kw: attention_by_hand(*args, axis=-2, **kw), one=True
    ),
    "one attention turns causal": rewrite(
        ATTENTION, lambda q, k, v, *_, **__: ATTENTION(q, k, v, is_causal=True), one=True
    ),
    "attention masks dropped": rewrite(ATTENTION, lambda q, k, v, *_, **kw: ATTENTION(q, k, v, **kw), where=has_mask),
    "one attention's heads reversed": rewrite(ATTENTION, lambda *args, **kw: ATTENTION(*args, **kw).flip(1), one=True),
    "one bias dropped": rewrite(LINEAR, lambda x, w, b: F.linear(x, w), one=True, where=has_bias),
    "one weight transposed": rewrite(LINEAR, lambda x, w, b=None: F.linear(x, w.t(), b), one=True, where=is_square),
    "one weight in int8": rewrite(LINEAR, lambda x, w, b=None: F.linear(x, as_int8(w), b), one=True),
    "weights through bfloat16": rewrite(LINEAR, lambda x, w, b=None: F.linear(x, w.bfloat16().to(w.dtype), b)),
    "TF32 left on": rewrite(LINEAR, lambda x, w, b=None: F.linear(as_tf32(x), as_tf32(w), b)),
    "one kernel skips its last row": rewrite(LINEAR, lambda *args: without_last(F.linear(*args)), one=True),
    "one dropout left on": rewrite(LINEAR, lambda *args: F.dropout(F.linear(*args), 0.1), one=True),
    "one residual dropped": rewrite(ADD, lambda x, y: y, one=True, where=is_residual),
    "positions off by one": rewrite(ADD, lambda x, y: x + y.roll(1, -2), where=adds_positions),
    "channels reversed": around(lambda module, x, *_: module(x.flip(1))),
    "height and width swapped": around(lambda module, x, *_: module(x.transpose(2, 3).contiguous())),
    "strides ignored": around(lambda module, x, *_: module(x.permute(0, 2, 3, 1).reshape(x.shape))),
    "first image answers for the batch": around(lambda module, x, *_: module(x[:1].expand_as(x).contiguous())),
    "the example's mean baked in": around(lambda module, x, example, _: module(x - x.mean() + example.mean())),
    "stale output buffer": around(stale),
    "wrong once optimised": around(drifting),
    "output widened to float32": around(lambda module, x, *_: module(x).float()),
    "one NaN": around(one_nan),
}


def in_float32(module, example):
    wide = copy.deepcopy(module).float()
    for node in wide.graph.nodes:  # The model's own casts widen too.
        node.args, node.kwargs = torch.fx.node.map_aggregate(
            (node.args, node.kwargs), lambda value: torch.float32 if value is example.dtype else value
        )
    wide.recompile()
    return lambda x: tree_map(lambda output: output.to(x.dtype), wide(x.float()))


def frozen(module, example):
    from vitbench.formats.torchscript.functions import jit

    traced = jit("trace")(module, (example,), check_trace=False).eval()
    return torch.jit._freeze.freeze(traced)


RIGHT_VARIANTS = {
    "the graph as exported": lambda module, example: module,
    "attention unfused": rewrite(ATTENTION, attention_by_hand),
    "norms in plain operators": rewrite(NORM, norm_by_hand),
    "GELU from erf": rewrite(
        GELU,
        lambda x, approximate="none": (x.float() * 0.5 * (1 + torch.erf(x.float() / math.sqrt(2)))).to(x.dtype),
        where=lambda node: not node.kwargs,
    ),
    "bias added apart": rewrite(LINEAR, lambda x, w, b: x @ w.t() + b, where=has_bias),
    "convolutions in channels_last": rewrite(
        CONV, lambda x, *args: CONV(x.contiguous(memory_format=torch.channels_last), *args).contiguous()
    ),
    "intermediates in float32": in_float32,
    "traced and frozen": frozen,
}
