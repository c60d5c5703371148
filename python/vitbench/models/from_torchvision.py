"""Builds `torchvision:NAME`."""

from typing import Any

from vitbench.models.built import BuildRequest, Built, library, library_fault
from vitbench.models.preprocessing import Preprocessor, steps_of
from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.words import Weights


def names() -> list[str]:
    """Lists the image classifiers. Other models, such as `swin3d_t`, take other inputs."""
    models = library("torchvision", "torchvision").models
    return list(models.list_models(module=models))


def require_known(name: str) -> None:
    if name not in (torchvision := library("torchvision", "torchvision")).models.list_models():
        hint = suggestion(name, names()) or " `torchvision.models.list_models()` gives the names."
        raise UsageError(f"torchvision {torchvision.__version__} has no model {name!r}.{hint}")


def build(request: BuildRequest) -> Built:
    models, name = library("torchvision", "torchvision").models, request.model.name
    require_known(name)
    published = models.get_model_weights(name).DEFAULT
    with library_fault(request):
        module = torchvision_model(name, request.pretrained, request.model.pretrained, request.size, request.kwargs)

    def preprocessor(size: Size) -> Preprocessor:
        preset = published.transforms()
        resized = round(max(size) * preset.resize_size[0] / preset.crop_size[0])
        preset.resize_size, preset.crop_size = [resized], list(size)
        steps = steps_of(resized, preset.interpolation, size, preset.mean, preset.std)
        return Preprocessor(preset, "torchvision's own preprocessing", steps, is_a_guess=not request.model.pretrained)

    return Built(
        module,
        Weights.PRETRAINED if request.pretrained else Weights.SEEDED,
        preprocessor=preprocessor,
        labels=lambda: published.meta.get("categories") if request.model.pretrained else None,
    )


def torchvision_model(name: str, download: bool, as_published: bool, size: Size | None, kwargs: dict[str, Any]) -> Any:
    from torchvision import models

    published = models.get_model_weights(name).DEFAULT
    if name.startswith("vit_"):
        # Some published weights set another size, which a rebuilt model must keep.
        side = published.meta["min_size"][0] if as_published else 224
        kwargs = {"image_size": size[0] if size else side, **kwargs}
    return models.get_model(name, weights=published if download else None, **kwargs)
