"""`hf:./adapter`: a peft adapter, merged into the model that it names."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vitbench.records.errors import UsageError
from vitbench.worker.models.built import library, some_of

ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Adapter:
    place: str
    base: str
    model_class: str | None
    """That of the model which it was trained on, where it says."""
    tensors: dict[str, torch.Tensor]
    """By the model's own names."""

    @property
    def classes(self) -> int | None:
        """Of a head that it brings along."""
        return next((len(value) for name, value in self.tensors.items() if name == "classifier.weight"), None)

    def holds(self, file: str) -> bool:
        return Path(self.place, file).is_file()


def adapter_at(transformers: Any, place: str) -> Adapter | None:
    try:
        file = transformers.utils.find_adapter_config_file(place)
    except (OSError, ValueError):  # Reading its config says what is wrong with the name.
        return None
    if file is None:
        return None
    config = json.loads(Path(file).read_text("utf-8-sig"))
    if not (base := config.get("base_model_name_or_path")):
        raise UsageError(f"{place}/{ADAPTER_CONFIG} names no model. Set its base_model_name_or_path.")
    beside = os.path.join(place, os.pardir, base)  # It is written from wherever the training ran.
    saved = library("peft", "peft").load_peft_weights(place, device="cpu")
    return Adapter(
        place,
        os.path.normpath(beside) if not os.path.isdir(base) and os.path.isdir(beside) else base,
        (config.get("auto_mapping") or {}).get("base_model_class"),
        {name.removeprefix("base_model.model."): value for name, value in saved.items()},
    )


def merged(model: torch.nn.Module, adapter: Adapter) -> torch.nn.Module:
    """peft only warns of weights that it finds no place for, and leaves that part of the model as it was."""
    peft = library("peft", "peft")
    wrapped = peft.PeftModel(model, peft.PeftConfig.from_pretrained(adapter.place))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = wrapped.load_adapter(adapter.place, "default", torch_device="cpu")
    if unfit := sorted([*report.unexpected_keys, *report.missing_keys]):
        raise UsageError(
            f"{len(unfit)} weights of the adapter do not fit {adapter.base}: {some_of(unfit)}. "
            "Check its base_model_name_or_path, and the version of transformers that it was trained with."
        )
    return wrapped.merge_and_unload()
