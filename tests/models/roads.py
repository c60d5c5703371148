"""One model with every kind of output and a mask, and each kind of fault as a variant of it."""

import shutil
from pathlib import Path

import torch

from tiny import ViT


class Detector(ViT):
    """It gives logits, their label, and its six best boxes in pixels with a score beside each. Two of those tie."""

    def __init__(self, variant=None):
        super().__init__(depth=1)
        self.variant, self.box = variant, torch.nn.Linear(32, 5)

    def answer(self, images, valid, backwards=False):
        tokens = self.tokens(images) * valid[..., None]
        logits, found = self.head(tokens.mean(1)), self.box(tokens[:, :5]).sigmoid()
        found = torch.cat([found, torch.cat([1 - found[:, :1, :4], found[:, :1, 4:]], -1)], 1)
        found = found.flip(1) if backwards else found
        found = found.gather(1, found[..., 4].topk(6).indices[..., None].expand(-1, -1, 5))
        return logits, logits.argmax(-1), torch.cat([640 * found[..., :4], found[..., 4:]], -1)

    def forward(self, images, valid):
        is_exported = self.variant is not None and torch.compiler.is_exporting()
        return VARIANTS[self.variant](self.answer, images, valid) if is_exported else self.answer(images, valid)


def inputs(batch, size):
    return torch.randn(batch, 3, *size), torch.ones(batch, 16, dtype=torch.bool)


def make(variant=None):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Detector(variant).eval().requires_grad_(False), inputs


def changing(index, change):
    def variant(answer, images, valid):
        outputs = list(answer(images, valid))
        outputs[index] = change(outputs[index], images)
        return tuple(outputs)

    return variant


def is_flat(images, contrast):
    return images.flatten(1).std(1, keepdim=True) <= contrast


def writes_to_its_input(answer, images, valid):
    outputs = answer(images, valid)
    images.mul_(0)
    return outputs


RIGHT = {
    "right": lambda answer, images, valid: answer(images, valid),
    "other_tie": lambda answer, images, valid: answer(images, valid, backwards=True),
}
WRONG = {
    "scores_off": changing(2, lambda found, _: torch.cat([found[..., :4], found[..., 4:] * 1.01], -1)),
    "rows_reversed": changing(2, lambda found, _: found.flip(1)),
    "one_label_lost": changing(1, lambda labels, _: labels + (torch.arange(labels.shape[0]) == 3)),
    "times_100": changing(0, lambda logits, _: 100 * logits),
    "inverted_in_the_dark": changing(0, lambda logits, images: torch.where(is_flat(images, 0.2), -logits, logits)),
    "nan_if_flat": changing(0, lambda logits, images: torch.where(is_flat(images, 0), torch.nan, logits)),
    "batch_baked": lambda answer, images, valid: answer(images[torch.arange(images.shape[0]) % 4], valid),
    "mask_ignored": lambda answer, images, valid: answer(images, torch.ones_like(valid)),
    "input_zeroed": writes_to_its_input,
}
VARIANTS = {**RIGHT, **WRONG}


def save(variant, file):
    """With a free batch."""
    batch = {0: torch.export.Dim("batch", max=8)}
    torch.export.save(torch.export.export(make(variant)[0], inputs(4, (32, 32)), dynamic_shapes=(batch, batch)), file)


def exporter(variant):
    """It hands in the file that `save` made earlier."""
    return lambda model, example, folder: shutil.copy(Path(__file__).with_name(f"{variant}.pt2"), folder)
