"""ViT families, narrowed so that hundreds of variants of each can be run. The limits were set on the first ten."""

import timm
import torch

NARROW = {"img_size": 64, "embed_dim": 64, "depth": 6, "num_heads": 2}
TUNING = {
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
HELD_OUT = {
    "deit3_small_patch16_224": NARROW,
    "vit_relpos_small_patch16_224": NARROW,
    "aimv2_large_patch14_224": {**NARROW, "img_size": 56, "num_classes": 100},
    "xcit_nano_12_p16_224": {**NARROW, "depth": 4},
    "convit_tiny": {"img_size": 64, "embed_dim": 16, "num_heads": 4, "depth": 6, "local_up_to_layer": 4},
    "twins_svt_small": {
        "img_size": 64,
        "embed_dims": (16, 32, 32, 64),
        "num_heads": (1, 2, 2, 2),
        "depths": (1, 1, 2, 2),
        "wss": (4, 4, 2, 2),
    },
    "swinv2_tiny_window8_256": {
        "img_size": 32,
        "embed_dim": 32,
        "depths": (2, 4),
        "num_heads": (1, 2),
        "window_size": 4,
        "pretrained_window_sizes": (0, 0),
    },
    "tnt_s_patch16_224": {"img_size": 64, "embed_dim": 64, "depth": 3, "num_heads_outer": 2},
    "vit_base_patch16_clip_224": NARROW,
    "samvit_base_patch16_224": {
        "img_size": 64,
        "embed_dim": 64,
        "depth": 4,
        "num_heads": 2,
        "global_attn_indexes": (1, 3),
        "window_size": 2,
        "num_classes": 100,
    },
}
FAMILIES = {**TUNING, **HELD_OUT}


def with_outputs_of_mixed_scale(name):
    from faults.subtle import MixedScale

    return MixedScale(*_seeded(name))


def with_a_mask_and_a_top_k(name):
    from faults.promises import Selecting, inputs

    return Selecting(*_seeded(name)), inputs


def _seeded(name):
    from vitbench.models.seeded import seed_weights

    vit, side = timm.create_model(name, **FAMILIES[name]).eval(), FAMILIES[name]["img_size"]
    seed_weights(vit, (torch.randn(1, 3, side, side),))
    return vit, side
