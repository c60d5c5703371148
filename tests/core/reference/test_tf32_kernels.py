"""cuBLAS rounds the operands of a TF32 product, and triton's kernels cut them short. Both are right."""

import copy

import pytest
import timm
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vitbench.models.seeded import seed_weights
from vitbench.records.words import Precision
from vitbench.worker.drawing import with_changed_images
from vitbench.worker.expected import deviations, share_of
from vitbench.worker.noise import NoiseMeter
from vitbench.worker.probes import EagerCall, rounding_of


class Tf32(TorchFunctionMode):
    def __init__(self, rounds):
        super().__init__()
        self.half_a_step = 0x1000 * rounds

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function in (F.linear, torch.conv2d):
            args = (*(((x.view(torch.int32) + self.half_a_step) & ~0x1FFF).view(x.dtype) for x in args[:2]), *args[2:])
        return function(*args, **(kwargs or {}))


class InTf32(torch.nn.Module):
    def __init__(self, model, rounds):
        super().__init__()
        self.model, self.rounds = model, rounds

    def forward(self, images):
        with Tf32(self.rounds):
            return self.model(images)


def share_of_limit(make, rounding=rounding_of(Precision.TF32), change=lambda model: None):  # noqa: B008
    """Of a file whose kernels truncate, against an eager whose kernels round."""
    torch.manual_seed(0)
    model, images = make().eval(), (torch.randn(4, 3, 32, 32),)
    seed_weights(model, images)
    change(twin := copy.deepcopy(model))
    eager, file = (
        EagerCall(InTf32(model, True), "cpu", torch.float32),
        EagerCall(InTf32(twin, False), "cpu", torch.float32),
    )
    truth = EagerCall(copy.deepcopy(model).double(), "cpu", torch.float64)
    meter = NoiseMeter(eager, truth, [weight.data for weight in model.parameters()], with_changed_images, rounding)
    return max(map(share_of, deviations(file(images), meter.expected(images, eager(images), 4))))


def vit():
    return timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=96)


def without_norms():
    """Nothing undoes the shrinking here, so it adds up over the layers."""
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(128, 128), torch.nn.PReLU(init=1.0))]
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 128), *layers)


@pytest.mark.parametrize("make", [vit, without_norms])
def test_a_file_whose_kernels_truncate_is_right(make):
    assert share_of_limit(make) < 1


def test_it_would_not_be_if_no_noise_run_truncated():
    assert share_of_limit(without_norms, rounding_of(Precision.TF32)._replace(may_truncate=False)) > 1


def test_a_fault_still_shows():
    assert share_of_limit(vit, change=lambda model: model.blocks[3].attn.proj.weight.data.mul_(1.05)) > 1
