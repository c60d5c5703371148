"""Faults at other shapes, with other arguments, and in what a model selects. Each is a function of the right model."""

import copy
import math

import torch
from torch.utils._pytree import tree_map_only

QUERIES = 12


class Selecting(torch.nn.Module):
    """Reads a family's output as queries, masks some, and returns a label and the best six. Two of them tie."""

    def __init__(self, vit, side):
        super().__init__()
        self.vit, self.image_size = vit, side

    def forward(self, x, valid, backwards=False):
        own = self.vit(x)[:, : 5 * QUERIES]
        found = (own / own.std(-1, keepdim=True)).unflatten(-1, (QUERIES, 5)).sigmoid()
        scores = torch.cat([found[:, :1, 4], found[:, :1, 4], found[:, 2:, 4]], 1) + valid - 1
        places = QUERIES - 1 - scores.flip(1).topk(6).indices if backwards else scores.topk(6).indices
        boxes = 600 * found[..., :4].gather(1, places[..., None].expand(-1, -1, 4))
        return own, own.argmax(-1), scores.gather(1, places), boxes


def inputs(batch, size):
    return torch.randn(batch, 3, *size), torch.ones(batch, QUERIES, dtype=torch.int64)


def changing(*changes):
    def variant(model, batch):
        return lambda x, valid: tuple(
            change(own, valid) if change else own for own, change in zip(model(x, valid), changes, strict=True)
        )

    return variant


def in_float32(model, batch):
    wide = copy.deepcopy(model).float()
    return lambda x, valid: tree_map_only(
        torch.Tensor, lambda own: own.to(x.dtype) if own.is_floating_point() else own, wide(x.float(), valid)
    )


def reversed_rows(rows, _):
    return rows.flip(1)


FAULTS = {
    "batch baked in": lambda model, batch: lambda x, valid: model(x[torch.arange(len(x)) % batch], valid),
    "mask ignored": lambda model, batch: lambda x, valid: model(x, torch.ones_like(valid)),
    "NaN on padding": changing(lambda own, valid: own if valid.all() else own * math.nan, None, None, None),
    "one label in eight": changing(None, lambda own, _: own + (torch.arange(len(own)) % 8 == 0), None, None),
    "rows reversed": changing(None, None, reversed_rows, reversed_rows),
    "boxes without their scores": changing(None, None, None, reversed_rows),
    "selected boxes 10% off": changing(None, None, None, lambda own, _: own * 1.1),
}
RIGHT_VARIANTS = {
    "ties broken the other way": lambda model, batch: lambda x, valid: model(x, valid, backwards=True),
    "selection in float32": in_float32,
}
