"""Models whose exports go wrong where a loose check does not look, each beside one that is right."""

import torch

from tiny import ViT, exported


class Scored(ViT):
    """`share` is what an export keeps of the small values."""

    def __init__(self, share=1.0):
        super().__init__(depth=1, classes=60)
        self.share = share

    def logits(self, x):
        return 3 * self.head(self.tokens(x).mean(1))

    def small(self, x, values):
        return values * self.share if exported(x) else values


class Detector(Scored):
    def forward(self, x):
        y = self.logits(x).reshape(-1, 10, 6).sigmoid()
        return torch.cat([600 * y[..., :4], self.small(x, y[..., 4:])], -1)


class Masked(Scored):
    def forward(self, x):
        y = self.logits(x)
        return torch.cat([self.small(x, y), torch.full_like(y[:, :5], -1e4)], -1)


class LoudToken(Scored):
    def forward(self, x):
        tokens = self.tokens(x)
        return torch.cat([1e4 * tokens[:, :1], self.small(x, tokens[:, 1:])], 1)


class Probabilities(Scored):
    def forward(self, x):
        y = (4 * self.logits(x)).softmax(-1)
        return torch.where(y < 1e-3, self.small(x, y), y)


class ZeroesItsInput(ViT):
    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        if exported(x):
            x.zero_()
        return logits


class ReturnsItsInput(ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1)), x[:, 0]


class DropsACopy(ViT):
    def forward(self, x):
        return self.head(self.tokens(x).mean(1)), x[:, 0] if exported(x) else x[:, 0].clone()


class FillsABuffer(ViT):
    def __init__(self):
        super().__init__()
        self.register_buffer("result", torch.zeros(1, 10))

    def forward(self, x):
        logits = self.head(self.tokens(x).mean(1))
        return self.result.copy_(logits) if exported(x) else logits


class WrongOnce(ViT):
    """In the first call of the warm-up that is not its first."""

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += int(exported(x))
        return self.head(self.tokens(x).mean(1)) * (1.01 if self.calls == 6 else 1.0)


class Standardises(ViT):
    def forward(self, x):
        if bool(x.std() > 1e-3):
            x = (x - x.mean()) / x.std()
        return self.head(self.tokens(x).mean(1))


class DividesByContrast(ViT):
    def forward(self, x):
        return self.head(self.tokens((x - x.mean()) / x.std()).mean(1))


class TakesEitherRange(ViT):
    def forward(self, x):
        return self.head(self.tokens(x / 128 - 1 if bool(x.max() > 100) else x).mean(1))


class BrightensFrames(ViT):
    def forward(self, frames):
        x = frames.permute(0, 3, 1, 2).to(self.position.dtype) / 255
        return self.head(self.tokens(4 * (x.sqrt() if bool(x.mean() < 0.1) else x) - 2).mean(1))


def frames():
    return BrightensFrames(), lambda batch, size: (torch.randint(256, (batch, *size, 3), dtype=torch.uint8),)


def on_tokens():
    return ViT().blocks, lambda batch, size: (torch.randn(batch, 16, 32),)
