"""Models with arguments beside the images, and with several outputs. Each `wrong` is a file's fault."""

import numpy as np
import torch
from torch import nn


class Patches(nn.Module):
    image_size = 16

    def __init__(self, wrong=False):
        super().__init__()
        torch.manual_seed(1)
        self.wrong, self.embed, self.head = wrong, nn.Conv2d(3, 12, 4, 4), nn.Linear(12, 6)

    def tokens(self, images):
        return self.embed(images).tanh().flatten(2).transpose(1, 2)

    def forward(self, images):
        return self.head(self.tokens(images).mean(1))


def drawing(*others):
    return lambda batch, size: (torch.randn(batch, 3, *size), *(other(batch, size) for other in others))


class Scaled(Patches):
    def forward(self, images, heights):
        return self.head(self.tokens(images).mean(1)) * (heights[:1] if self.wrong else heights)[:, None]


def scaled(wrong=False):
    return Scaled(wrong), drawing(lambda batch, size: torch.full((batch,), 480))


class Gated(Patches):
    def forward(self, images, prompt, is_on):
        pooled = self.tokens(images).mean(1)
        return self.head(pooled + is_on[:, None] * (1 if self.wrong else 1 + prompt))


def gated(wrong=False):
    return Gated(wrong), drawing(lambda batch, _: torch.zeros(batch, 12), lambda batch, _: torch.zeros(batch))


class GatedByRounding(Gated):
    """It is `Gated` wherever the flag is 0 or 1."""

    def forward(self, images, prompt, is_on):
        return super().forward(images, prompt, (is_on > 0.9).to(is_on))


class WithOptions(Patches):
    def forward(self, images, options):
        options = torch.cat([options[:, :1] | self.wrong, options[:, 1:]], 1)
        return self.head(self.tokens(images).mean(1) * (1 + options.repeat(1, 3)))


def with_options(wrong=False):
    return WithOptions(wrong), drawing(lambda batch, _: torch.ones(batch, 4, dtype=torch.bool))


class Masked(Patches):
    def forward(self, images, keep):
        keep = (keep | self.wrong)[..., None]
        return self.head((self.tokens(images) * keep).sum(1) / keep.sum(1))


def masked(wrong=False):
    return Masked(wrong), drawing(lambda batch, _: torch.ones(batch, 16, dtype=torch.bool))


class Packed(Patches):
    def forward(self, patches, grid):
        columns = 4 if self.wrong else int(grid[1])
        assert int(grid.prod()) == len(patches)
        return self.head((patches * (1 + torch.arange(len(patches)) % columns)[:, None]).tanh().mean(0))[None]


def packed(wrong=False):
    return Packed(wrong), lambda _, size: (torch.randn(size[0] * size[1] // 16, 12), torch.tensor(size) // 4)


class Unused(Patches):
    def forward(self, images, extra):
        return super().forward(images)


def unused():
    return Unused(), drawing(lambda batch, _: torch.zeros(batch, 20))


class Streaming(Patches):
    def __init__(self, wrong=""):
        super().__init__(wrong)
        self.register_buffer("last", torch.zeros(6))

    def forward(self, images, keep):
        tokens = self.tokens(images) * (1 if self.wrong == "mask" else keep[..., None])
        scores = self.head(tokens.mean(1)) + self.last
        self.last.copy_(scores.mean(0) / 2)
        is_off = (self.wrong == "black" and images.max() < -1) or (self.wrong == "batch" and len(images) == 3)
        return scores + 0.1 * is_off


def streaming(wrong=""):
    return Streaming(wrong), drawing(lambda batch, _: torch.ones(batch, 16, dtype=torch.bool))


def from_pixels():
    return {"model": Patches(), "preprocess": lambda image: torch.tensor(np.asarray(image) / 255).permute(2, 0, 1)}


class WithBoxes(Patches):
    def forward(self, images):
        pooled = self.tokens(images).mean(1)
        return 20 * self.head(pooled), pooled[:, :4].sigmoid()


class WithMask(Patches):
    def forward(self, images):
        scores = self.head(self.tokens(images))
        return scores, scores.argmax(-1)


class AnomalyMap(Patches):
    def forward(self, images):
        return 0.5 + 0.01 * self.embed(images)[:, :1]


def label_of(path):
    return int(path.parent.name)


def is_right(outputs, path):
    return float(outputs[0].argmax() == label_of(path))


def next_to_nothing(outputs, path):
    return 1e-4 * is_right(outputs, path)
