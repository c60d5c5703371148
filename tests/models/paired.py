"""A model with two inputs of one shape, two outputs, an encoder, and layers that behave otherwise in training."""

from typing import NamedTuple

import torch
from torch import nn

from tiny import SIDE, WIDTH, ViT


class Answer(NamedTuple):
    logits: torch.Tensor
    pooled: torch.Tensor


torch.utils._pytree._register_namedtuple(Answer, serialized_type_name="Answer")


class Encoder(ViT):
    def __init__(self):
        super().__init__(depth=0)
        self.standardise = nn.BatchNorm2d(3)

    def forward(self, image, background):
        return self.tokens(self.standardise(image - 0.5 * background))


class Paired(nn.Module):
    def __init__(self, drop):
        super().__init__()
        self.image_size = SIDE
        self.encoder, self.drop, self.head = Encoder(), nn.Dropout(drop), nn.Linear(WIDTH, WIDTH)

    def forward(self, image, background, doubled: bool = False):
        pooled = self.encoder(image, background).mean(1)
        return Answer(self.head(self.drop(pooled)), 2 * pooled if doubled else pooled)


def model(drop=0.0):
    return Paired(drop), lambda batch, size: tuple(torch.randn(2, batch, 3, *size))
