"""Caches eager's scores on a validation set, so that a later file costs only its own calls."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vitbench.core.accuracy.worker.validation_set import ValidationSet
from vitbench.records.case import digest

_FILE = "scores.npz"


def folder_for(cache: str, images: ValidationSet, *settings: object) -> Path:
    """Returns the cache folder for eager's scores on these images and labels, under these settings."""
    labels = hashlib.sha256("\0".join(images.labels).encode(errors="replace")).hexdigest()
    return Path(cache, digest(_stat_digest(images.files), labels, *settings)[:24])


def read(folder: Path) -> np.ndarray | None:
    try:
        with np.load(folder / _FILE) as archive:
            return np.asarray(archive["records"])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return None


def write(folder: Path, records: np.ndarray) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs eager's calls again.
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as stream:
            np.savez(stream, records=records)
        os.replace(stream.name, folder / _FILE)


def _stat_digest(files: Iterable[str]) -> str:
    state = hashlib.sha256()
    for file in files:
        status = os.stat(file)
        state.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"))
    return state.hexdigest()
