"""Files that vitbench did not make: what they are, and whose weights they hold. None of their code runs here."""

import json
import mmap
import zipfile
from dataclasses import dataclass
from pathlib import Path

from vitbench.records.errors import UsageError
from vitbench.records.formats import Format

_KINDS = "Give a TorchScript file, a pickled GraphModule, a saved ExportedProgram or an AOTI package."
_GRAPH_MODULE_MARK = b"torch.fx.graph_module"
_SAMPLE_BYTES, _MOST_SAMPLES = 32, 40


@dataclass(frozen=True)
class ForeignFile:
    path: str
    """As it was given."""
    format: Format
    compiled_for: str | None = None
    """An AOTI package's kind of device."""
    instruction_sets: tuple[str, ...] = ()


def recognise(path: str) -> ForeignFile:
    """By content, for `.pt` and `.pt2` each stand for several things."""
    if not Path(path).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as stream:
            start = stream.read(4096)
        if start.startswith(b"\x80") and _GRAPH_MODULE_MARK in start:
            return ForeignFile(path, Format.FX)
        raise UsageError(
            f"{path} is {'cut short. Copy it again' if start.startswith(b'PK') else 'not an export'}. {_KINDS}"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            return _in_archive(path, archive)
    except (zipfile.BadZipFile, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}. Copy or export it again.") from None


def _in_archive(path: str, archive: zipfile.ZipFile) -> ForeignFile:
    names = {name.partition("/")[2]: name for name in archive.namelist()}
    if compiled := [name for name in names.values() if "data/aotinductor/" in name]:
        labels = [json.loads(archive.read(name)) for name in compiled if name.endswith("metadata.json")]
        label: dict[str, str] = next((label for label in labels if "AOTI_DEVICE_KEY" in label), {})
        return ForeignFile(
            path, Format.AOTI, label.get("AOTI_DEVICE_KEY"), tuple(label.get("AOTI_CPU_ISA", "").lower().split())
        )
    if "constants.pkl" in names:
        return ForeignFile(path, Format.TORCHSCRIPT)
    if any(name.startswith("models/") for name in names) or "serialized_exported_program.json" in names.values():
        return ForeignFile(path, Format.FX)
    if "data.pkl" not in names:
        raise UsageError(f"{path} is not an export. {_KINDS}")
    if _GRAPH_MODULE_MARK not in archive.read(names["data.pkl"]):
        raise UsageError(
            f"{path} holds weights or a pickled model, and no export. Weights go after --weights. {_KINDS}"
        )
    return ForeignFile(path, Format.FX)


def share_of_weights(weights_file: Path, file: Path) -> float | None:
    """How many of a reference's tensors begin somewhere in a file. Every format stores most of them as they are."""
    with zipfile.ZipFile(weights_file) as archive:
        names = [name for name in archive.namelist() if "/data/" in name]
        starts = [archive.open(name).read(_SAMPLE_BYTES) for name in names]
    # Ones, zeros and indices are in any model.
    telling = [start for start in starts if len(set(start)) > _SAMPLE_BYTES // 3]
    samples = telling[:: len(telling) // _MOST_SAMPLES + 1]
    if not samples:
        return None
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return sum(content.find(sample) >= 0 for sample in samples) / len(samples)
