"""The factory of the `pitfalls` suite. Only a worker imports it."""

from typing import Any

import torch

from vitbench.models.built import library
from vitbench.models.seeded import seed_weights


def hf_vit(**config: Any) -> torch.nn.Module:
    """Builds Hugging Face's `ViTModel` with seeded weights, as wide as ViT-Tiny unless `config` says otherwise."""
    transformers = library("transformers", "transformers")
    tiny = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
    model = transformers.ViTModel(transformers.ViTConfig(**{**tiny, **config}))
    seed_weights(model, ())
    return model
