"""Exporters as teams write them, and as they go wrong."""

import os
import sys

import torch
from torch.jit._script import script
from torch.jit._trace import trace


def _saved(module, folder):
    module.save(folder / "serving.pt")
    return folder / "serving.pt"


def scripted(model, example, folder):
    assert not model.training
    assert type(example) is tuple
    assert list(folder.iterdir()) == []
    (folder / "labels").mkdir()
    (folder / "labels" / "en.txt").write_text("cat")
    (folder / "manifest.json").write_text(os.environ.get("SERVING_TAG", "{}"))
    return _saved(script(model), folder)


def program(model, example, folder):
    os.chdir(folder)
    torch.export.save(torch.export.export(model, example), "serving.bin")
    return "serving.bin"


def spoils_the_model(model, example, folder):
    for parameter in model.parameters():
        parameter.data.normal_(std=0.1)
    example[0].zero_()
    return _saved(script(model), folder)


def halves(model, example, folder):
    return _saved(script(model.half()), folder)


def int8(model, example, folder):
    return _saved(trace(torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}), example), folder)


class Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        both = self.model(x)
        return both["pooled"] + 0 * both["tokens"].mean()


def picks_an_output(model, example, folder):
    return _saved(trace(Pooled(model), example), folder)


def _calls_it_wrongly(model):
    return model(torch.zeros(1, 3, 16, 16))


def raises(model, example, folder):
    return _saved(_calls_it_wrongly(model), folder)


def exits(model, example, folder):
    sys.exit(0)


def forgets_to_return(model, example, folder):
    _saved(script(model), folder)


def saves_elsewhere(model, example, folder):
    return os.path.abspath("tiny.py")


def saves_weights(model, example, folder):
    torch.save(model.state_dict(), folder / "weights.pt")
    return folder / "weights.pt"


def lacks_a_package(model, example, folder):
    import a_package_that_is_not_installed  # noqa: F401


def takes_a_path(model, path):
    pass


class TwoOutputs(torch.nn.Module):
    image_size = 8

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 8, 4, 4)

    def forward(self, x):
        tokens = self.embed(x).flatten(2)
        return {"tokens": tokens, "pooled": tokens.mean(2)}
