"""Builds `timm:NAME`."""

from typing import Any

from vitbench.models.built import BuildRequest, Built, as_size, library, library_fault
from vitbench.models.preprocessing import Preprocessor, steps_of_a_transform
from vitbench.records.case import Size
from vitbench.records.errors import UsageError, suggestion
from vitbench.records.finding import Finding, Kind
from vitbench.records.words import Weights


def names() -> list[str]:
    return list(library("timm", "timm").list_models())


def require_known(name: str) -> None:
    """Raises if timm has no such model. Names with `local-dir:` or `hf-hub:` are not in its list, and pass."""
    if ":" not in name and not (timm := library("timm", "timm")).is_model(name):
        hint = suggestion(name, names()) or " `timm.list_models()` gives the names."
        raise UsageError(f"timm {timm.__version__} has no model {name!r}.{hint}")


def build(request: BuildRequest) -> Built:
    timm, name = library("timm", "timm"), request.model.name
    require_known(name)
    with library_fault(request):
        module = timm_model(name, request.pretrained, request.size, kwargs := request.kwargs, request.dynamic_size)
    is_freed = "dynamic_img_size" not in kwargs and request.dynamic_size and getattr(module, "dynamic_img_size", False)
    note = Finding(Kind.WEIGHTS_CHOSEN, "The model is built with dynamic_img_size=True, so that it takes other sizes.")

    def preprocessor(size: Size) -> Preprocessor:
        config = timm.data.resolve_model_data_config(module)
        transform = timm.data.create_transform(**{**config, "input_size": (3, *size)})
        return Preprocessor(
            transform,
            "timm's own preprocessing",
            steps_of_a_transform(transform, size),
            is_a_guess=not request.model.pretrained,
        )

    def labels() -> list[str] | None:
        """Returns the class names, but only for pretrained weights: others may have different classes."""
        if not request.model.pretrained:
            return None
        if names := module.pretrained_cfg.get("label_names"):
            return list(names)
        subset = timm.data.infer_imagenet_subset(module)
        return timm.data.ImageNetInfo(subset).label_descriptions(detailed=False) if subset else None

    weights = Weights.PRETRAINED if request.pretrained else Weights.SEEDED
    return Built(
        module,
        weights,
        as_size(kwargs.get("img_size")),
        preprocessor=preprocessor,
        labels=labels,
        findings=(note,) if is_freed else (),
        ema_first=True,
    )


def timm_model(name: str, pretrained: bool, size: Size | None, kwargs: dict[str, Any], any_size: bool = False) -> Any:
    """Creates a timm model. With `any_size`, a ViT that would refuse other sizes interpolates its positions."""
    import timm

    sized = {} if size is None else {"img_size": size[0] if size[0] == size[1] else size}
    try:
        model = timm.create_model(name, pretrained=pretrained, **{**sized, **kwargs})
    except TypeError as error:
        if "img_size" not in str(error):
            raise
        model = timm.create_model(name, pretrained=pretrained, **kwargs)
    if any_size and "dynamic_img_size" not in kwargs and getattr(model, "dynamic_img_size", None) is False:
        return timm_model(name, pretrained, size, {**kwargs, "dynamic_img_size": True})
    return model
