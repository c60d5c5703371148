"""Loads `hf:./adapter`: a peft adapter, merged into the model that it names."""

import contextlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vitbench.models.built import library, some_of
from vitbench.records.errors import UsageError

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS_OF_A_MODEL = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Adapter:
    place: str
    base: str
    model_class: str | None
    """The class of the model that it was trained on, if its config says."""
    tensors: dict[str, torch.Tensor]
    """Its weights, under the base model's names."""
    revision: str | None = None
    """The revision of the base that it was trained on, if its config says."""

    @property
    def classes(self) -> int | None:
        """The number of classes of the adapter's classifier, or None if it has none."""
        return next((len(value) for name, value in self.tensors.items() if name == "classifier.weight"), None)

    def holds(self, file: str) -> bool:
        """Whether its folder, or its repository on the Hub, has that file."""
        from transformers.utils import cached_file

        return cached_file(self.place, file, _raise_exceptions_for_missing_entries=False) is not None

    @contextlib.contextmanager
    def base_to_load(self) -> Iterator[str]:
        """Yields the base's location, hiding an adapter in the same folder, which transformers would apply too."""
        if self.base != self.place:
            yield self.base
            return
        with tempfile.TemporaryDirectory() as folder:
            for file in Path(self.place).iterdir():
                if file.is_file() and not file.name.startswith("adapter_"):
                    file.open("rb").close()  # So that it counts among the files that the model was made from.
                    Path(folder, file.name).symlink_to(file.absolute())
            yield folder


def adapter_at(transformers: Any, place: str) -> Adapter | None:
    try:
        file = transformers.utils.find_adapter_config_file(place)
    except (OSError, ValueError):  # Reading its config says what is wrong with the name.
        return None
    if file is None:
        return None
    config = json.loads(Path(file).read_text("utf-8-sig"))
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if Path(place, "config.json").is_file() and any(Path(place, name).is_file() for name in _WEIGHTS_OF_A_MODEL):
        base, revision = place, None  # As transformers does: the adapter was trained on the model beside it.
    elif not base:
        raise UsageError(f"{place}/{ADAPTER_CONFIG} names no model. Set its base_model_name_or_path.")
    elif not os.path.isdir(base) and os.path.isdir(beside := os.path.join(place, os.pardir, base)):
        base = os.path.normpath(beside)  # It is written from wherever the training ran.
    saved = library("peft", "peft").load_peft_weights(place, device="cpu")
    return Adapter(
        place,
        base,
        (config.get("auto_mapping") or {}).get("base_model_class"),
        {name.removeprefix("base_model.model."): value for name, value in saved.items()},
        revision,
    )


def merged(model: torch.nn.Module, adapter: Adapter) -> torch.nn.Module:
    """Merges the adapter into the model. Raises on weights that do not fit, which peft would skip with a warning."""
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
