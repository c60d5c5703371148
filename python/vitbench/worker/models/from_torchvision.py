"""`torchvision:NAME`."""

from typing import Any

import torch

from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.words import Weights
from vitbench.worker.models.built import Built, Request, library, library_fault


def build(request: Request) -> Built:
    torchvision, name = library("torchvision", "torchvision"), request.model.name
    models = torchvision.models
    if name not in models.list_models():
        hint = suggestion(name, models.list_models()) or " `torchvision.models.list_models()` gives the names."
        raise UsageError(f"torchvision {torchvision.__version__} has no model {name!r}.{hint}")
    published = models.get_model_weights(name).DEFAULT
    kwargs = request.kwargs
    if name.startswith("vit_"):
        # Some published weights set another size, which a rebuilt model must keep.
        side = published.meta["min_size"][0] if request.model.pretrained else 224
        kwargs.setdefault("image_size", request.size[0] if request.size else side)
    with library_fault(request):
        module = models.get_model(name, weights=published if request.pretrained else None, **kwargs)

    def preprocess(image: Any, size: Size) -> torch.Tensor:
        own = published.transforms()
        resized = round(max(size) * own.resize_size[0] / own.crop_size[0])
        own.resize_size, own.crop_size = [resized], list(size)
        return own(image)

    return Built(module, Weights.PRETRAINED if request.pretrained else Weights.SEEDED, preprocess=preprocess)
