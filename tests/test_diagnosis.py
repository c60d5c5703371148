"""Whose fault a failure is."""

import signal
from pathlib import Path

import pytest

from vitbench.host import diagnosis
from vitbench.records.errors import Cause


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", Cause.MEMORY),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", Cause.MEMORY),
        ("InductorError: C++ compile error\n\nOutput:\nfatal error: No space left on device", Cause.MACHINE),
        ("InductorError: OSError: CUDA_HOME environment variable is not set.", Cause.MACHINE),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", Cause.MACHINE),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", Cause.RAISED),
        ("RuntimeError: \nUnknown type:\n    # or we run out of memory\n    ~~~ <--- HERE", Cause.RAISED),
    ],
)
def test_the_machines_fault_is_never_the_artifacts(message, cause):
    assert diagnosis.raised({"message": message}, Path(), ()).cause is cause


@pytest.mark.parametrize(
    ("code", "cause"), [(-signal.SIGKILL, Cause.MEMORY), (-signal.SIGSEGV, Cause.CRASHED), (0, Cause.CRASHED)]
)
def test_a_process_that_ends_without_an_answer(code, cause):
    assert diagnosis.ended(code, "").cause is cause


def test_the_cause_of_an_abort_is_found_above_its_backtrace():
    frames = "".join(f"frame #{number}: <unknown function> + 0x{number:040x}\n" for number in range(64))
    said = f"terminate called\n  what():  [enforce fail at inline_container.cc:672] . unexpected pos 5 vs 4\n{frames}"
    assert diagnosis.ended(-6, said).cause is Cause.MACHINE


def test_a_traceback_names_a_librarys_file_and_not_where_it_is_installed():
    trace = 'File "/home/a b/env/lib/python3.11/site-packages/torch/fx/proxy.py", line 3\nFile "/src/mine.py", line 4\n'
    detail = diagnosis.raised({"message": "No.", "trace": trace}, Path(), ()).detail
    assert detail == 'File "torch/fx/proxy.py", line 3\nFile "/src/mine.py", line 4\nNo.'
