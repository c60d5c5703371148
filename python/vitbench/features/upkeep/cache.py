"""`vitbench cache`: what the cache holds, and the removal of what is not needed."""

import contextlib
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.records.cache import CacheEntry, Content, Status
from vitbench.records.errors import UsageError
from vitbench.system import cache
from vitbench.system.toolchain import open_toolchain

_RESUMABLE_DAYS = 1
_IMPORT_SECONDS = 300


def list_cache(*, prune: bool) -> list[CacheEntry]:
    entries = cache.entries()
    is_built = any(entry.content in (Content.RUNNER, Content.COMPILER_SETUP) for entry in entries)
    needed = _needed_folders() if is_built else []
    return [replace(entry, status=_status(entry, needed, prune)) for entry in entries]


def _needed_folders() -> list[Path]:
    """Returns the cache folders that the next command would have to build again."""
    with contextlib.suppress(UsageError, OSError), open_toolchain(sys.executable, _IMPORT_SECONDS) as toolchain:
        return [toolchain.native.folder, toolchain.compiler_cache]
    return []


def _status(entry: CacheEntry, needed: Collection[Path], prune: bool) -> Status:
    """Returns the entry's status. With `prune`, it also removes an entry that is not needed."""
    if entry.folder in needed:
        return Status.OWN
    if entry.content is Content.SWEEP and entry.unused_days < _RESUMABLE_DAYS:
        return Status.RESUMABLE
    if prune:
        return Status.REMOVED if cache.remove(entry) else Status.IN_USE
    return Status.IN_USE if cache.is_in_use(entry) else Status.UNUSED


def list_artifacts(store: ArtifactStore) -> list[CacheEntry]:
    """Lists the folder of each model, batch and size that has been exported. They are the user's, and never pruned."""
    latest = {store.reference_folder(case.reference) for case in plan.cases} if (plan := store.plan()) else set()
    return [
        replace(
            cache.measure_entry(Content.ARTIFACTS, folder),
            status=Status.LATEST_EXPORT if folder in latest else Status.EARLIER_EXPORT,
        )
        for folder in store.reference_folders()
    ]
