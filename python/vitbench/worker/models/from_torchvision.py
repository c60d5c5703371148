"""`torchvision:NAME`."""

from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.words import Weights
from vitbench.worker.models.built import Built, Request, library, library_fault
from vitbench.worker.models.preprocessing import Preprocessor, steps_of


def names() -> list[str]:
    """The image classifiers. The others, such as `swin3d_t`, take other inputs."""
    models = library("torchvision", "torchvision").models
    return list(models.list_models(module=models))


def require_known(name: str) -> None:
    if name not in (torchvision := library("torchvision", "torchvision")).models.list_models():
        hint = suggestion(name, names()) or " `torchvision.models.list_models()` gives the names."
        raise UsageError(f"torchvision {torchvision.__version__} has no model {name!r}.{hint}")


def build(request: Request) -> Built:
    models, name = library("torchvision", "torchvision").models, request.model.name
    require_known(name)
    published = models.get_model_weights(name).DEFAULT
    kwargs = request.kwargs
    if name.startswith("vit_"):
        # Some published weights set another size, which a rebuilt model must keep.
        side = published.meta["min_size"][0] if request.model.pretrained else 224
        kwargs.setdefault("image_size", request.size[0] if request.size else side)
    with library_fault(request):
        module = models.get_model(name, weights=published if request.pretrained else None, **kwargs)

    def preprocessor(size: Size) -> Preprocessor:
        own = published.transforms()
        resized = round(max(size) * own.resize_size[0] / own.crop_size[0])
        own.resize_size, own.crop_size = [resized], list(size)
        steps = steps_of(resized, own.interpolation, size, own.mean, own.std)
        return Preprocessor(own, "torchvision's own preprocessing", steps)

    return Built(
        module,
        Weights.PRETRAINED if request.pretrained else Weights.SEEDED,
        preprocessor=preprocessor,
        labels=lambda: published.meta.get("categories") if request.model.pretrained else None,
    )
