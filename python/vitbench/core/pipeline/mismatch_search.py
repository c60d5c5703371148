"""Investigates a user's file that answers wrongly: what else it might compute, and whose weights it holds."""

import mmap
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vitbench.core.launching.launcher import Launcher
from vitbench.formats import FORMATS
from vitbench.records.errors import Failure
from vitbench.records.job import Loadable, MismatchSearchJob
from vitbench.records.manifest import WEIGHTS_FILE
from vitbench.records.user_file import FileFacts, MismatchSearch, WeightsPlace

_SAMPLE_BYTES, _MOST_SAMPLES = 32, 40


def search_for_mismatch(launcher: Launcher, loadable: Loadable, facts: FileFacts) -> MismatchSearch:
    answer = launcher.ask(loadable, MismatchSearchJob(loadable, facts.weight_names), MismatchSearch)
    search = MismatchSearch() if isinstance(answer, Failure) else answer
    if facts.weights is WeightsPlace.OUTSIDE or FORMATS[loadable.format].loaded_by_users:
        return search  # Nobody knows how an unknown format stores its weights.
    file = Path(str(loadable.file))
    files = [file, *(file.parent / name for name in facts.companions)]
    share = _share_of_weights(Path(loadable.model.folder, WEIGHTS_FILE), files)
    return replace(search, share_of_weights=share)


def _share_of_weights(weights_file: Path, files: Sequence[Path]) -> float | None:
    """Returns the share of the model's tensors whose first bytes are in the files. Every format stores many raw."""
    with zipfile.ZipFile(weights_file) as archive:
        names = [name for name in archive.namelist() if "/data/" in name]
        starts = [archive.open(name).read(_SAMPLE_BYTES) for name in names]
    # Ones, zeros and indices are in any model.
    distinctive = [start for start in starts if len(set(start)) > _SAMPLE_BYTES // 3]
    samples = distinctive[:: len(distinctive) // _MOST_SAMPLES + 1]
    if not samples:
        return None
    missing = samples
    for file in (file for file in files if file.is_file() and file.stat().st_size):
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            missing = [sample for sample in missing if content.find(sample) < 0]
    return 1 - len(missing) / len(samples)
