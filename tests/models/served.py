"""Models whose files go wrong only in a server. Eager takes the other branch, and is right."""

import threading
import time

import torch
from torch import nn

from tiny import SIDE, WIDTH, ViT


class Planted(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_size = SIDE
        self.vit = ViT(depth=1)

    def forward(self, x):
        if torch.jit.is_scripting():
            return self.scripted(x)
        return self.vit(x)


class SharedScratch(Planted):
    """All callers put their tokens into one buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scratch", torch.zeros(1, 16, WIDTH), persistent=False)

    def scripted(self, x):
        self.scratch.copy_(self.vit.embed(x).flatten(2).transpose(1, 2) + self.vit.position)
        return self.vit.head(self.vit.norm(self.vit.blocks(self.scratch)).mean(1))


class CachedInput(Planted):
    """It skips the work for the input that it saw last, and notes an input before it has the answer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.full((1, 3, SIDE, SIDE), 1e9), persistent=False)
        self.register_buffer("answer", torch.zeros(1, 10), persistent=False)

    def scripted(self, x):
        if not torch.equal(x, self.seen):
            self.seen.copy_(x)
            self.answer.copy_(self.vit(x))
        return self.answer.clone()


class ReusedOutput(Planted):
    def __init__(self):
        super().__init__()
        self.register_buffer("answer", torch.zeros(1, 10), persistent=False)

    def scripted(self, x):
        return self.answer.copy_(self.vit(x))


class PooledOutput(Planted):
    """It goes round two buffers, as eager does, so only several callers can tell the file from a right one."""

    def __init__(self):
        super().__init__()
        self.register_buffer("answers", torch.zeros(2, 1, 10), persistent=False)
        self.register_buffer("turn", torch.zeros((), dtype=torch.int64), persistent=False)

    def forward(self, x):
        return self.answers[int(self.turn.add_(1)) % 2].copy_(self.vit(x))


_inside = threading.Lock()


@torch.fx.wrap
def alone_or_forever(x):
    if not _inside.acquire(blocking=False):
        threading.Event().wait()
    time.sleep(0.002)
    _inside.release()
    return x


class Hangs(Planted):
    """As an fx graph, a caller that meets another never returns."""

    def forward(self, x):
        return self.vit(alone_or_forever(x) if isinstance(x, torch.fx.Proxy) else x)


class Keeps(Planted):
    """Keeps that many bytes of each call, up to a number of calls. With none, it leaks.

    Its list has its full length from the start, because callers that appended to one at once would also race.
    """

    kept: list[torch.Tensor | None]

    def __init__(self, kept_bytes=4096, most_calls=0, every=1, places=50_000):
        super().__init__()
        self.kept, self.calls = [None] * places, 0
        self.values, self.most_calls, self.every = every * kept_bytes // 4, most_calls, every

    def scripted(self, x):
        calls = self.calls + 1
        self.calls = calls
        if calls % self.every == 0 and (self.most_calls == 0 or calls <= self.most_calls):
            self.kept[calls // self.every % len(self.kept)] = torch.ones(self.values, device=x.device)
        return self.vit(x)


class AlwaysKeeps(Keeps):
    def forward(self, x):
        return self.scripted(x)
