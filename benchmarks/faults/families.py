"""Ten ViT families, narrowed so that hundreds of variants of each can be run."""

import timm
import torch

NARROW = {"img_size": 64, "embed_dim": 64, "depth": 6, "num_heads": 2}
FAMILIES = {
    "vit_tiny_patch16_224": NARROW,
    "deit_tiny_distilled_patch16_224": NARROW,
    "beit_base_patch16_224": NARROW,
    "eva02_tiny_patch14_224": {**NARROW, "img_size": 56},
    "vit_small_patch14_reg4_dinov2": {**NARROW, "img_size": 56},
    "vit_small_patch16_dinov3": NARROW,
    "vit_base_patch16_siglip_224": NARROW,
    "swin_tiny_patch4_window7_224": {
        "img_size": 32,
        "embed_dim": 32,
        "depths": (2, 4),
        "num_heads": (1, 2),
        "window_size": 4,
    },
    "cait_xxs24_224": NARROW,
    "pit_ti_224": {"img_size": 64, "base_dims": (16, 16, 16), "depth": (2, 2, 2)},
}


def with_outputs_of_mixed_scale(name):
    from faults.subtle import MixedScale
    from vitbench.worker.models.seeded import seed_weights

    vit, side = timm.create_model(name, **FAMILIES[name]).eval(), FAMILIES[name]["img_size"]
    seed_weights(vit, (torch.randn(1, 3, side, side),))
    return MixedScale(vit, side)
