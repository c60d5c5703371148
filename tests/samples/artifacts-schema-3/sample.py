"""The model of the folder beside this file. Neither may change.

It holds no layer of torch.nn, for a scripted one would keep the path at which torch was installed.
"""

import torch


class Sample(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Parameter(torch.randn(4, 3, 4, 4) / 7)
        self.head = torch.nn.Parameter(torch.randn(16, 6) / 4)

    def forward(self, x):
        return torch.tanh(torch.conv2d(x, self.embed, None, 4)).flatten(1) @ self.head


def make():
    return Sample()
