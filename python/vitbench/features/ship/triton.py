"""Writes a model repository for Triton Inference Server, from what was checked."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from vitbench.features.ship.records import EVIDENCE, Interface, Shipment
from vitbench.formats import FORMATS
from vitbench.formats.description import TritonBackend
from vitbench.records.case import Model
from vitbench.records.errors import UsageError
from vitbench.records.evidence import Evidence
from vitbench.records.words import Precision

_FOLDER, _CONFIG, _LABELS = "triton", "config.pbtxt", "labels.txt"
_TYPES = {
    **{f"{kind}{bits}": f"TYPE_{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "TYPE_BF16",
    "bool": "TYPE_BOOL",
}


def backend_for(evidence: Evidence) -> TritonBackend:
    """Returns the backend for a case's file. It raises where Triton would not compute as the file is checked."""
    backend, case = FORMATS[evidence.file_format].triton, evidence.case
    if isinstance(backend, str):
        raise _refusal(backend)
    if case.reference.device != "cpu" and case.precision is Precision.FLOAT32 and backend.without_tf32 is None:
        raise _refusal(
            "the file is checked with TF32 off, and its Triton backend has no setting for that", "--precision tf32 or "
        )
    return backend


def model_folder(model: Model) -> str:
    return f"{_FOLDER}/{re.sub(r'[^A-Za-z0-9_-]+', '_', model.name).strip('_-')[-60:] or 'model'}"


def write_repository(shipment: Shipment, backend: TritonBackend, interface: Interface, staged: Path) -> None:
    if interface.obstacle is not None:
        raise _refusal(interface.obstacle)
    folder = staged / model_folder(shipment.loadable.reference.model)
    for name in shipment.stamps:
        copy = folder / "1" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        os.link(staged / name, copy)
    # Triton can name the top classes itself, where the scores are the only output.
    packed = shipment.packed
    labels = packed.labels_of_classes if packed.class_output is not None and len(interface.outputs) == 1 else None
    if labels:
        (folder / _LABELS).write_text("".join(f"{' '.join(label.split())}\n" for label in labels), "utf-8", "replace")
    lines = _config(shipment, backend, interface, folder.name, has_labels=bool(labels))
    (folder / _CONFIG).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _config(
    shipment: Shipment, backend: TritonBackend, interface: Interface, name: str, *, has_labels: bool
) -> Iterator[str]:
    loadable, most = shipment.loadable, _max_batch_size(interface)
    yield "# Triton does not enforce the range of a -1 below. Only these inputs were checked:"
    yield from (f"#   {' '.join(line.split())}" for line in shipment.packed.guards.in_words)
    if shipment.hardware:
        yield f"# The file is right only on hardware like that in {EVIDENCE}, which Triton does not check."
    yield from (f'name: "{name}"', backend.selector, f"max_batch_size: {most}")
    if shipment.file != backend.file:
        yield f"default_model_filename: {_quoted(shipment.file)}"
    # Without batching, the shapes are those of the timed batch, for Triton could set no limit on another.
    probes = [index for index, batch in enumerate(interface.batches) if most or batch == interface.batches[0]]
    for side, tensors in (("input", interface.inputs), ("output", interface.outputs)):
        for tensor in tensors:
            shapes = [tensor.shapes[index][bool(most) :] for index in probes]
            if tensor.dtype not in _TYPES or len({*map(len, shapes)}) > 1:
                raise _refusal(
                    f"Triton has no type for {tensor.name}, which is {tensor.dtype} or changes its number of axes"
                )
            dims = [lengths[0] if len({*lengths}) == 1 else -1 for lengths in zip(*shapes, strict=True)]
            shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
            labels = f' label_filename: "{_LABELS}"' if has_labels and side == "output" else ""
            yield f"{side} {{ name: {_quoted(tensor.name)} data_type: {_TYPES[tensor.dtype]} {shape}{labels} }}"
    is_on_cpu = loadable.reference.device == "cpu"
    yield f"instance_group {{ count: 1 kind: {'KIND_CPU' if is_on_cpu else 'KIND_GPU'} }}"
    threads = shipment.result.environment.threads or 1
    yield f'parameters {{ key: "{backend.threads_parameter}" value {{ string_value: "{threads}" }} }}'
    if not is_on_cpu and backend.without_tf32 and loadable.model.precision is not Precision.TF32:
        yield backend.without_tf32


def _max_batch_size(interface: Interface) -> int:
    """Returns the largest batch that passed, or 0 unless every batch from 1 on is promised and leads every tensor."""
    batches = interface.batches
    leads_every_tensor = all(
        shape[:1] == (batch,)
        for tensor in (*interface.inputs, *interface.outputs)
        for shape, batch in zip(tensor.shapes, batches, strict=True)
    )
    return max(batches) if leads_every_tensor and min(batches) == 1 < max(batches) else 0


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _refusal(reason: str, other_remedy: str = "") -> UsageError:
    served = ", ".join(name for name, format in FORMATS.items() if isinstance(format.triton, TritonBackend))
    return UsageError(
        f"This file cannot be shipped for Triton: {reason}. Nothing was written. "
        f"Leave out --triton, or export it with {other_remedy}another of the formats {served}."
    )
