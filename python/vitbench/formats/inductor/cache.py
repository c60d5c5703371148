"""Keeps inductor's per-machine results in a persistent folder. Everything else goes to the job's own folder.

Its test of the CPU's vector instructions and its precompiled headers take longer than a small model does. Its other
files are as large as the weights, and would pile up. It assumes that any existing file is complete, so the files of a
killed compiler must be removed: a truncated test would make it generate scalar code from then on.
"""

import contextlib
import fcntl
import shutil
import time
from pathlib import Path

from vitbench.formats.inductor import internals
from vitbench.records.job import INSTRUCTION_TESTS

# gcc and clang write these magic bytes only once a precompiled header is complete.
_HEADER_MAGIC = (b"gpch", b"CPCH")
_ABANDONED_SECONDS = 120


def share(folder: Path, device_type: str) -> None:
    """Points inductor at the shared instruction tests and precompiled headers, and deletes incomplete ones."""
    folder.mkdir(parents=True, exist_ok=True)
    tests, headers = folder / INSTRUCTION_TESTS, folder / f"headers-{device_type}"
    with (folder / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (tests / "whole").exists():
            fcntl.flock(lock, fcntl.LOCK_UN)
        else:
            shutil.rmtree(tests, ignore_errors=True)
            tests.mkdir(exist_ok=True)
        internals.test_vector_instructions(str(tests))
        (tests / "whole").touch()
    for header in headers.rglob("*.[gp]ch"):
        with contextlib.suppress(OSError), header.open("rb") as stream:
            if stream.read(4) not in _HEADER_MAGIC and time.time() - header.stat().st_mtime > _ABANDONED_SECONDS:
                header.unlink()
    internals.keep_precompiled_headers_in(str(headers))
