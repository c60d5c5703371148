"""`hf:REPO_OR_DIR`: a classifier, a backbone, or the vision tower of a model such as CLIP."""

import inspect
from typing import Any

import torch

from vitbench.records.case import Size
from vitbench.records.errors import UsageError
from vitbench.records.words import Weights
from vitbench.worker.models.built import Built, Request, as_size, library, library_fault
from vitbench.worker.models.checkpoint import some_of


def build(request: Request) -> Built:
    transformers, name = library("transformers", "transformers"), request.model.name
    with library_fault(request):
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        except OSError as error:
            raise UsageError(
                f"{name} is neither a folder with a config.json nor a Hugging Face repository that can be reached. "
                "Check the name, the network, and for a private model `hf auth login`."
            ) from error
        model_class, config = _vision_part(transformers, config)
        kwargs = request.kwargs
        for key in [key for key in kwargs if hasattr(config, key)]:
            setattr(config, key, kwargs.pop(key))
        module = _load(model_class, name, config=config, **kwargs)

    own_size = as_size(getattr(config, "image_size", None))
    resized = request.dynamic_size or request.size not in (None, own_size)
    if resized and "interpolate_pos_encoding" in inspect.signature(module.forward).parameters:
        module.register_forward_pre_hook(_interpolate_positions, with_kwargs=True)

    def preprocess(image: Any, size: Size) -> torch.Tensor:
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except OSError as error:
            raise UsageError(f"{name} has no preprocessor_config.json. Give --inputs as .npy or .pt.") from error
        return processor(image, return_tensors="pt", **_sizes(processor, size))["pixel_values"][0]

    return Built(module, Weights.OWN, own_size, preprocess=preprocess, class_arguments=request.kwargs)


def _vision_part(transformers: Any, config: Any) -> tuple[Any, Any]:
    """The class that the checkpoint names. `AutoModel` would drop a classifier and draw a pooler at random."""
    named = getattr(transformers, (config.architectures or [""])[0], None)
    if named is not None and named.main_input_name == "pixel_values" and "Classification" in named.__name__:
        return named, config
    if (tower := getattr(config, "vision_config", None)) is not None:
        return transformers.MODEL_MAPPING[type(tower)], tower
    model_class = named or transformers.MODEL_MAPPING[type(config)]
    if model_class.main_input_name != "pixel_values":
        raise UsageError(f"{model_class.__name__} does not take images. Name a vision model, or write a factory.")
    return model_class, config


def _load(model_class: Any, name: str, **kwargs: Any) -> torch.nn.Module:
    module, report = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **kwargs)
    missing = sorted(report["missing_keys"])
    optional_pooler = "add_pooling_layer" in inspect.signature(model_class).parameters
    if missing and optional_pooler and all(key.startswith("pooler.") for key in missing):
        return _load(model_class, name, **{**kwargs, "add_pooling_layer": False})
    if missing:
        raise UsageError(
            f"The checkpoint lacks {len(missing)} weights of {model_class.__name__}: {some_of(missing)}. "
            "They would be drawn at random. Save the whole model, or correct `architectures` in its config.json."
        )
    return module


def _interpolate_positions(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, {**kwargs, "interpolate_pos_encoding": True}


def _sizes(processor: Any, size: Size) -> dict[str, Any]:
    """The processor's own resize and crop, scaled to end at the size."""
    exact = {"height": size[0], "width": size[1]}
    if not getattr(processor, "do_center_crop", False):
        return {"size": exact}
    resize, crop = dict(processor.size), dict(processor.crop_size)
    factor = max(size[0] / crop["height"], size[1] / crop["width"])
    return {"size": {key: round(side * factor) for key, side in resize.items() if side}, "crop_size": exact}
