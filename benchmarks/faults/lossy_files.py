"""Healthy lossy files of a Hugging Face model, and damaged ones. Each damaged one is the int8 file with one fault."""

import copy
import sys

import torch
import transformers
from torch.ao import quantization

from vitbench.formats.torchscript.functions import jit


class Called(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(lambda images: self.model(images).to_tuple(), x)


def plainly(model, x):
    return model(x)


def under_autocast(dtype):
    def call(model, x):
        with torch.autocast("cpu", dtype):
            return tuple(output.float() for output in model(x))

    return call


def int8(model, config=quantization.per_channel_dynamic_qconfig):
    return quantization.quantize_dynamic(model, {torch.nn.Linear: config})


def with_a_layer_times(model, factor):
    """The layer that ends the middle block's MLP."""
    model = copy.deepcopy(model)
    ends = [
        each for each in model.modules() if isinstance(each, torch.nn.Linear) and each.in_features > each.out_features
    ]
    for values in ends[len(ends) // 2].parameters():
        values.mul_(factor)
    return model


def files(model, example):
    quantised = int8(model)
    answer = model(example).to_tuple()
    yield "float16", model, under_autocast(torch.float16)
    yield "bfloat16", model, under_autocast(torch.bfloat16)
    yield "int8 by channel", quantised, plainly
    yield "int8 by tensor", int8(model, quantization.default_dynamic_qconfig), plainly
    yield "a layer zeroed", int8(with_a_layer_times(model, 0)), plainly
    yield "a layer's scale doubled", int8(with_a_layer_times(model, 2)), plainly
    yield "red and blue swapped", quantised, lambda model, x: model(x.flip(1))
    yield "the input's scale halved", quantised, lambda model, x: model(x / 2)
    yield "the outputs' scale doubled", quantised, lambda model, x: tuple(2 * output for output in model(x))
    yield "a constant answer", torch.nn.Identity(), lambda _, x: tuple(output + 0 * x.mean() for output in answer)


if __name__ == "__main__":
    repository, folder = sys.argv[1:]
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    architecture = getattr(transformers, transformers.AutoConfig.from_pretrained(repository).architectures[0])
    pretrained, drawn = (
        architecture.from_pretrained(repository).eval().requires_grad_(False),
        torch.randn(1, 3, 224, 224),
    )
    for name, module, call in files(pretrained, drawn):
        jit("trace")(Called(module, call), drawn, check_trace=False).save(f"{folder}/{name}.pt")
