"""Builds `hf:REPO_OR_DIR`: a classifier, a backbone, or the vision tower of a model such as CLIP."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from vitbench.models import hf_images
from vitbench.models.built import BuildRequest, Built, as_size, library, library_fault, some_of
from vitbench.models.hf_adapter import Adapter, adapter_at, merged
from vitbench.models.hf_arguments import IMAGES, takes_text, taking
from vitbench.models.parts import find_submodule
from vitbench.models.preprocessing import Preprocessor
from vitbench.records.case import Argument, Size
from vitbench.records.errors import UsageError
from vitbench.records.words import Weights

_EMBEDDING = "image_embeds"


@dataclass(frozen=True)
class HfModel:
    module: torch.nn.Module
    config: Any
    own_size: Size | None
    inputs: Callable[[int, Size], Any] | None
    processor: str
    """The repository or the folder that holds its image processor."""
    revision: str | None
    """The revision of that repository, where an adapter names one."""
    other_outputs: tuple[str, ...]
    rename: Callable[[dict[str, torch.Tensor]], dict[str, torch.Tensor]]


def build(request: BuildRequest) -> Built:
    transformers, model = library("transformers", "'transformers>=4.56'"), request.model
    with library_fault(request):
        hf = hf_model(
            model.name,
            request.kwargs,
            submodule=model.submodule,
            outputs=model.outputs,
            arguments=model.arguments,
            size=request.size,
            dynamic_size=request.dynamic_size,
        )

    def preprocessor(size: Size) -> Preprocessor:
        """Returns the image processor. It is only a guess for weights that were not saved along with it."""
        processor = hf_images.preprocessor(hf_images.processor_of(transformers, hf.processor, hf.revision), size)
        is_borrowed = hf.processor != model.name or (model.weights is not None and not os.path.isdir(model.name))
        return replace(processor, is_a_guess=is_borrowed or processor.is_a_guess)

    return Built(
        hf.module,
        Weights.OWN,
        hf.own_size,
        inputs=hf.inputs,
        preprocessor=preprocessor,
        labels=lambda: _labels(hf.config),
        other_outputs=hf.other_outputs,
        rename=hf.rename,
    )


def hf_model(
    place: str,
    kwargs: dict[str, Any],
    *,
    submodule: str | None,
    outputs: Sequence[str],
    arguments: Sequence[Argument],
    size: Size | None,
    dynamic_size: bool,
) -> HfModel:
    import transformers

    adapter = adapter_at(transformers, place)
    name = adapter.base if adapter else place
    config = _config(transformers, name) if adapter is None else _adapted_config(transformers, adapter)
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    two_towers = None if submodule else _two_towers(transformers, config)
    is_image_embedder = two_towers is not None and _EMBEDDING in outputs and not arguments
    if submodule or is_image_embedder or takes_text(arguments):
        model_class = two_towers or _class_in_config(transformers, config) or transformers.MODEL_MAPPING[type(config)]
        settings = [vision, config]
    else:
        model_class, config = _vision_part(transformers, config)
        settings = [config]
    for key in list(kwargs):
        if owner := next((section for section in settings if hasattr(section, key)), None):
            setattr(owner, key, kwargs.pop(key))
    load = functools.partial(model_class.from_pretrained, config=config, dtype=torch.float32, **kwargs)
    revision = {"revision": adapter.revision} if adapter and adapter.revision else {}
    with adapter.base_to_load() if adapter else contextlib.nullcontext(name) as base:
        loaded, report = load(base, output_loading_info=True, ignore_mismatched_sizes=adapter is not None, **revision)
    has_a_processor = adapter is None or adapter.holds("preprocessor_config.json")
    loaded = merged(loaded, adapter) if adapter else loaded
    missing = {*report["missing_keys"], *_mismatched_names(report)} - set(adapter.tensors if adapter else ())

    used = (submodule,) if submodule else ("vision_model", "visual_projection") if is_image_embedder else ()
    _refuse_missing(loaded, missing, used)
    module = _embedding_tower(loaded) if is_image_embedder else loaded
    called = find_submodule(module, submodule) if submodule else module
    own_size = as_size(getattr(vision, "image_size", None))
    resized = dynamic_size or size not in (None, own_size)
    if resized and "interpolate_pos_encoding" in inspect.signature(called.forward).parameters:
        called.register_forward_pre_hook(_interpolate_positions, with_kwargs=True)

    def rename(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Gives a checkpoint's tensors their names in `module`, and drops those of an unused text tower."""
        renamed = _rename_via_transformers(load, tensors, unused=report["unexpected_keys"])
        if not is_image_embedder:
            return renamed
        return {name.removeprefix("vision_model."): value for name, value in renamed.items() if name.startswith(used)}

    return HfModel(
        module,
        config,
        own_size,
        inputs=taking(called, config, arguments),
        processor=place if has_a_processor else name,
        revision=None if has_a_processor else revision.get("revision"),
        other_outputs=(_EMBEDDING,) if two_towers and not is_image_embedder and not arguments else (),
        rename=rename,
    )


def _config(transformers: Any, name: str, revision: str | None = None) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    except OSError as error:
        raise UsageError(
            f"{name} is neither a folder with a config.json nor a Hugging Face repository that can be reached. "
            "Check the name, the network, and for a private model `hf auth login`."
        ) from error


def _adapted_config(transformers: Any, adapter: Adapter) -> Any:
    """Returns the config for an adapter, with the classes of its head. Only a config.json beside it can name them."""
    name, revision = (adapter.place, None) if adapter.holds("config.json") else (adapter.base, adapter.revision)
    config = _config(transformers, name, revision)
    if adapter.classes is not None:
        if not adapter.holds("config.json") or config.num_labels != adapter.classes:
            config.id2label = {index: f"LABEL_{index}" for index in range(adapter.classes)}
        if (classifier := transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(type(config), None)) is not None:
            config.architectures = [(classifier[0] if isinstance(classifier, tuple) else classifier).__name__]
    config.architectures = [adapter.model_class] if adapter.model_class else config.architectures
    return config


def _labels(config: Any) -> list[str] | None:
    """Returns the class names, or None if they are the placeholders that transformers makes up."""
    names = [name for _, name in sorted((getattr(config, "id2label", None) or {}).items())]
    return None if all(name == f"LABEL_{index}" for index, name in enumerate(names)) else names


def _class_in_config(transformers: Any, config: Any) -> Any:
    """Returns the class that the config names. `AutoModel` would drop a classifier and add a random pooler."""
    return getattr(transformers, (config.architectures or [""])[0], None)


def _is_classifier(model_class: Any) -> bool:
    return bool(model_class and model_class.main_input_name in IMAGES and "Classification" in model_class.__name__)


def _two_towers(transformers: Any, config: Any) -> Any:
    """Returns the model class if it embeds both images and text, as CLIP does, and otherwise None."""
    if _is_classifier(_class_in_config(transformers, config)) or not hasattr(config, "vision_config"):
        return None
    model_class = transformers.MODEL_MAPPING.get(type(config), None)
    return model_class if all(hasattr(model_class, f"get_{tower}_features") for tower in ("image", "text")) else None


def _vision_part(transformers: Any, config: Any) -> tuple[Any, Any]:
    """Returns the class and the config of the part that takes only images, or raises if there is none."""
    named = _class_in_config(transformers, config)
    if _is_classifier(named):
        return named, config
    if (tower := getattr(config, "vision_config", None)) is not None:
        if type(tower) not in transformers.MODEL_MAPPING:
            raise UsageError("transformers cannot load its vision tower alone. Give --submodule vision_model.")
        return transformers.MODEL_MAPPING[type(tower)], tower
    if isinstance(config, transformers.VisionEncoderDecoderConfig):
        raise UsageError("Its decoder takes text too. Give --submodule encoder, or write a factory that draws both.")
    model_class = named or transformers.MODEL_MAPPING[type(config)]
    if model_class.main_input_name not in IMAGES:
        raise UsageError(f"{model_class.__name__} does not take images. Name a vision model, or write a factory.")
    return model_class, config


def _refuse_missing(module: torch.nn.Module, names: Collection[str], used: tuple[str, ...]) -> None:
    """Raises if the parts in `used` (all, if empty) lack weights. An optional pooler with none is removed instead."""
    missing = sorted(name for name in names if not used or name.startswith(tuple(f"{part}." for part in used)))
    for path, layer in list(module.named_modules()):
        pooler = f"{path}.pooler.".lstrip(".")
        lacking = [name for name in missing if name.startswith(pooler)]
        if lacking and "add_pooling_layer" in inspect.signature(type(layer)).parameters:
            layer.pooler = None
            missing = [name for name in missing if name not in lacking]
    if missing:
        raise UsageError(
            f"The checkpoint lacks {len(missing)} weights of {type(module).__name__}: {some_of(missing)}. "
            "They would be drawn at random. Save the whole model, or correct `architectures` in its config.json."
        )


def _embedding_tower(two_towers: Any) -> torch.nn.Module:
    """Returns the vision tower, made to also return `get_image_features`'s embedding (projected, not normalised)."""
    tower = two_towers.vision_model
    tower.visual_projection = getattr(two_towers, "visual_projection", torch.nn.Identity())  # SigLIP has none.
    tower.register_forward_hook(_add_embedding)
    return tower


def _add_embedding(tower: Any, _: Any, result: Any) -> dict[str, Any]:
    return {**result, _EMBEDDING: tower.visual_projection(result["pooler_output"])}


def _rename_via_transformers(
    load: Any, tensors: dict[str, torch.Tensor], unused: Collection[str]
) -> dict[str, torch.Tensor]:
    """Renames a state dict by loading it through transformers. What does not fit is kept, to be refused by name later.

    `unused` is what the model's own checkpoint holds besides, such as CLIP's text tower.
    """
    module, report = load(None, state_dict=dict(tensors), output_loading_info=True, ignore_mismatched_sizes=True)
    resized = _mismatched_names(report)
    drawn = {*report["missing_keys"], *resized}
    return {
        **{name: value for name, value in module.state_dict().items() if name not in drawn},
        **{name: tensors[name] for name in resized if name in tensors},
        **{name: torch.zeros(0) for name in sorted(report["unexpected_keys"]) if name not in unused},
    }


def _mismatched_names(report: dict[str, Any]) -> set[str]:
    """Returns the names of the weights whose shapes did not match. transformers 5 lists them with their shapes."""
    return {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}


def _interpolate_positions(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, {**kwargs, "interpolate_pos_encoding": True}
