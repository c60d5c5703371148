"""A model that is about to get stored weights draws none of its own."""

import timm
import torch

from vitbench.models.undrawn import skip_random_init


def test_nothing_is_drawn_meanwhile_and_a_function_that_was_taken_meanwhile_draws_afterwards():
    with skip_random_init():
        model = timm.create_model("vit_tiny_patch16_224", depth=1)
        taken = torch.nn.init.normal_
    assert not model.blocks[0].attn.qkv.weight.any()
    assert taken(torch.zeros(9)).all()
    assert torch.nn.Linear(3, 3).weight.all()
