"""Models whose export, or whose eager form, goes wrong in one way each."""

import os
import signal
import time

import numpy as np
import torch
from torch.nn import functional as F

from tiny import Mlp, ViT, exported


class TanhMlp(Mlp):
    def forward(self, x):
        return self.fc2(F.gelu(self.fc1(x), approximate="tanh" if exported(x) else "none"))


def slightly_off():
    model = ViT()
    model.blocks[1].mlp = TanhMlp()
    return model


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.from_numpy(np.tanh(x.numpy()))


class Unexportable(ViT):
    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        return ThroughNumpy.apply(logits)


class Constant(ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1) * 0)


class Raises(ViT):
    def forward(self, x):
        raise ValueError("[bold]no[/bold] good")


class Crashes(ViT):
    def forward(self, x):
        os.kill(os.getpid(), signal.SIGSEGV)


class Hangs(ViT):
    def forward(self, x):
        time.sleep(3600)


class Random(ViT):
    def forward(self, x):
        return self.head(F.dropout(self.tokens(x), 0.5, training=True).mean(1))


class Overflows(ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1)) * 1e4 * 1e4 / 1e4


class Counting(ViT):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))


class Stateful(Counting):
    def forward(self, x):
        self.calls.add_(1)
        return self.head(self.tokens(x).mean(1)) + self.calls / 8


class Drifts(Counting):
    def forward(self, x):
        if exported(x):
            self.calls.add_(1)
        return self.head(self.tokens(x).mean(1)) * (1 + 0.01 * (self.calls > 20))


class RaisesLater(Counting):
    def forward(self, x):
        if exported(x):
            self.calls.add_(1)
            if bool(self.calls > 20):
                raise RuntimeError("the cache is full")
        return self.head(self.tokens(x).mean(1))


class Widens(ViT):
    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        return logits.float() if exported(x) else logits


class FewBadValues(ViT):
    def forward(self, x):
        dense = F.interpolate(self.tokens(x).unsqueeze(1), size=(1024, 512))
        if exported(x):
            dense[:, 0, 0, :3] += 0.5
        return dense


class Branches(ViT):
    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        return logits if x.mean() > -0.3 else -logits


class NeedsOperator(ViT):
    def forward(self, x):
        box = torch.tensor([[0.0, 0.0, 0.0, 20.0, 20.0]], dtype=x.dtype)
        return self.head(self.tokens(torch.ops.torchvision.roi_align(x, box, 1.0, 32, 32, 1, False)).mean(1))


def needs_operator():
    import torchvision  # noqa: F401

    return NeedsOperator()


class WritesItsInput(ViT):
    def forward(self, x):
        return self.head(self.tokens(x.mul_(0.5)).mean(1))


class OnlyFloat32(ViT):
    def forward(self, x):
        return self.head(self.tokens(x.float()).mean(1))


class SortsWhenExported(ViT):
    def forward(self, x):
        if exported(x):
            x = x + 0 * x.sort().values
        return self.head(self.tokens(x).mean(1))


class KilledWhenExported(ViT):
    """As the kernel does when memory runs out."""

    def forward(self, x):
        if exported(x):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.head(self.tokens(x).mean(1))
