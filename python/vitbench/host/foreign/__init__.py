"""Files that vitbench did not make: what they are, and whose weights they hold. None of their code runs here.

One module a format. Its `facts_of` gives what an archive tells, or None for an archive of another format.
"""

import mmap
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from vitbench.host.foreign import aoti, fx, torchscript
from vitbench.host.foreign.archive import Archive
from vitbench.records.errors import UsageError
from vitbench.records.foreign import FileFacts
from vitbench.records.formats import Format

_KINDS = "Give a TorchScript file, a pickled GraphModule, a saved ExportedProgram or an AOTI package."
_READERS = {Format.AOTI: aoti.facts_of, Format.TORCHSCRIPT: torchscript.facts_of, Format.FX: fx.facts_of}
_SAMPLE_BYTES, _MOST_SAMPLES = 32, 40


@dataclass(frozen=True)
class ForeignFile:
    path: str
    """As it was given."""
    format: Format
    facts: FileFacts = field(default_factory=FileFacts)


def recognise(path: str) -> ForeignFile:
    """By content, for `.pt` and `.pt2` each stand for several things."""
    if not Path(path).is_file():
        raise UsageError(f"There is no file {path}. Check the path.")
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as stream:
            start = stream.read(4096)
        if fx.is_pickled_graph_module(start):
            return ForeignFile(path, Format.FX)
        raise UsageError(
            f"{path} is {'cut short. Copy it again' if start.startswith(b'PK') else 'not an export'}. {_KINDS}"
        )
    try:
        with zipfile.ZipFile(path) as opened:
            return _in_archive(path, Archive(opened))
    except (zipfile.BadZipFile, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}. Copy or export it again.") from None


def _in_archive(path: str, archive: Archive) -> ForeignFile:
    for format, facts_of in _READERS.items():
        if (facts := facts_of(archive)) is not None:
            return ForeignFile(path, format, facts)
    if "data.pkl" in archive.names:
        raise UsageError(
            f"{path} holds weights or a pickled model, and no export. Weights go after --weights. {_KINDS}"
        )
    raise UsageError(f"{path} is not an export. {_KINDS}")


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
