"""The model of the folder beside this file. Neither may change."""

from torch import nn


def make():
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.GELU(), nn.Flatten(), nn.Linear(16, 6))
