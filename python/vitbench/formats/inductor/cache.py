"""Keeps what inductor works out once a machine in a lasting folder. All else goes to the job's own.

Its test of the CPU's vector instructions and its precompiled headers take longer than a small model does. Its other
files are as large as the weights, and would pile up. It takes any file that exists for whole, so what a killed
compiler left must go: a cut test would have it generate scalar code from then on.
"""

import contextlib
import fcntl
import shutil
import time
from pathlib import Path

from vitbench.formats.inductor import internals
from vitbench.records.job import INSTRUCTION_TESTS

# gcc and clang write these only once a precompiled header is whole.
_WHOLE_HEADER = (b"gpch", b"CPCH")
_ABANDONED_SECONDS = 120


def share(folder: Path, device_type: str) -> None:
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
            if stream.read(4) not in _WHOLE_HEADER and time.time() - header.stat().st_mtime > _ABANDONED_SECONDS:
                header.unlink()
    internals.keep_precompiled_headers_in(str(headers))
