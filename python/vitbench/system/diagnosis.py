"""Turns a failed job's error or output into a `Failure`: the cause, a short reason, the model's line and a remedy."""

import linecache
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vitbench.formats import FORMATS
from vitbench.records import memory
from vitbench.records.errors import Cause, Failure
from vitbench.system import symptoms

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_NOT_A_MODEL = re.compile(
    r"-packages/(torch|einops|numpy)/|/vitbench/(worker|formats)/|/lib/python[\d.]+/(?!(site|dist)-packages)"
)
# Results are committed and forwarded, and where a library is installed says nothing to their readers.
_INSTALL_PREFIX = re.compile(r'(?<=File ")/[^"\n]*/lib/python[\d.]+/((site|dist)-packages/)?')
_REASON_LENGTH, _DETAIL_LENGTH = 300, 4000
_MIN_FREE_BYTES = 1 << 20


def raised(line: Mapping[str, Any], workdir: Path, model_files: Sequence[str] | None, output: str = "") -> Failure:
    """Builds the `Failure` for an exception that a job reported in `line`.

    If `model_files` is None, any file but torch's, Python's and vitbench's counts as the model's.
    """
    message, trace = str(line["message"]), str(line.get("trace", ""))
    if "cause" in line:
        return Failure(Cause(line["cause"]), message)
    for format in FORMATS.values():
        message = format.symptoms.whole_message(message, output)
    message = re.split(r"\n(?:Exception raised from|frame #0)", message)[0]
    detail = (
        _INSTALL_PREFIX.sub("", trace)[-_DETAIL_LENGTH // 2 :] + _INSTALL_PREFIX.sub("", message)[: _DETAIL_LENGTH // 2]
    )
    gpu = line.get("gpu") or {}
    # A failed kernel ruins the GPU for its process. The next call then fails too, with an unrelated message.
    gpu_error = next(iter(str(gpu.get("error", "")).strip().splitlines()), "")
    if (fault := _machine_fault(gpu_error or message, detail) or _full_gpu(gpu, message, detail)) is not None:
        return fault
    places = [line.get("exporters_line"), _model_line(message, trace, workdir, model_files)]
    where = "\nand in the model at ".join(dict.fromkeys(filter(None, places))) or None
    remedy = next((remedy for pattern, remedy in symptoms.REMEDIES if re.search(pattern, message)), None)
    reason = symptoms.in_plain_words(message) or _reason(message)
    if gpu_error not in reason:
        reason = f"{reason.rstrip('.')}. The GPU then said: {gpu_error[:_REASON_LENGTH]}"
    return Failure(Cause.RAISED, reason, where, remedy, detail)


def ended(exit_code: int | None, output: str) -> Failure:
    """Builds the `Failure` for a process that ended without an answer."""
    output = re.sub(r"(?m)^(frame #|Exception raised from|<omitting python frames>).*\n?", "", output).strip()
    output = output[-_DETAIL_LENGTH:]
    if exit_code == -signal.SIGKILL:
        reason = "The process was killed from outside, as happens when memory runs out."
        return Failure(Cause.MEMORY, reason, remedy=symptoms.MORE_MEMORY, detail=output)
    if (fault := _machine_fault(output[-500:], output)) is not None:
        return fault
    if exit_code is not None and exit_code < 0:
        reason = f"The process died of signal {-exit_code} ({signal.strsignal(-exit_code)})."
    else:
        reason = f"The process ended early, with exit code {exit_code}."
    last = output.splitlines()[-1].strip()[:_REASON_LENGTH] if output else None
    return Failure(Cause.CRASHED, f"{reason} Its last output: {last}" if last else reason, detail=output)


def unless_disk_is_full(failure: Failure, folder: Path) -> Failure:
    """Blames the disk instead if the job's output folder is full. Writers' messages vary too much to match."""
    if failure.cause.blameless or shutil.disk_usage(folder).free > _MIN_FREE_BYTES:
        return failure
    return Failure(Cause.MACHINE, "The disk is full.", remedy=symptoms.MORE_DISK, detail=failure.detail)


def timed_out(seconds: float, output: str) -> Failure:
    return Failure(
        Cause.TIMED_OUT,
        f"No answer within {seconds:g} s.",
        remedy="If it is only slow, raise --timeout.",
        detail=output[-_DETAIL_LENGTH:],
    )


def _machine_fault(message: str, detail: str) -> Failure | None:
    """Returns a `Failure` if the message matches a known problem of the machine, such as a lack of memory."""
    # An error that quotes source code may quote any words at all.
    lines = [line for line in message.splitlines() if not line.startswith("    ")]
    for pattern, cause, remedy in symptoms.MACHINE_FAULTS:
        if line := next((line for line in lines if re.search(pattern, line)), None):
            return Failure(cause, line.strip()[:_REASON_LENGTH], remedy=remedy, detail=detail)
    return None


def _full_gpu(gpu: Mapping[str, Any], message: str, detail: str) -> Failure | None:
    """Returns a memory `Failure` if the GPU was full. Libraries' messages for that vary too much to match."""
    if not memory.is_full(gpu):
        return None
    free_memory = f"{gpu['free_bytes'] >> 20:,} MiB of {gpu['total_bytes'] >> 20:,} free"
    reason = f"It failed on a GPU that was full, with {free_memory}: {_reason(message)}"
    return Failure(Cause.MEMORY, reason, remedy=symptoms.MORE_MEMORY, detail=detail)


def _reason(message: str) -> str:
    """Shortens an error message to the one line that says what went wrong."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or ["No message."]
    if known := next(filter(None, (format.symptoms.reason(message) for format in FORMATS.values())), None):
        reason = known
    elif re.fullmatch(r"[\w.]+:", lines[0]):
        reason = " ".join(lines[:2])
    else:
        reason = lines[0]
    reason = re.sub(r" at 0x[0-9a-f]+>", ">", reason).rstrip(":")  # An address would make each night's message new.
    if len(reason) <= _REASON_LENGTH:
        return reason
    return reason[: reason.find(". ", 0, _REASON_LENGTH) + 1] or reason[:_REASON_LENGTH] + "…"


def _model_line(message: str, trace: str, workdir: Path, model_files: Sequence[str] | None) -> str | None:
    """Returns the innermost traceback frame in the model's own files, as "file:line: code"."""
    model_paths = {(workdir / file).resolve() for file in model_files or ()}
    quoted = _FRAME.findall(message)
    # A compiler lists the innermost call first. Tracebacks list it last.
    if "most recent call last" in message:
        quoted.reverse()
    for file, number in [*quoted, *reversed(_FRAME.findall(trace))]:
        path = (workdir / file).resolve()
        if not Path(file).is_absolute():  # The files that we export name their sources as they are imported.
            path = next((known for known in sorted(model_paths) if known.as_posix().endswith(f"/{file}")), path)
        if path in model_paths or (model_files is None and path.is_file() and not _NOT_A_MODEL.search(str(path))):
            shown = path.relative_to(workdir.resolve()) if path.is_relative_to(workdir.resolve()) else path
            code = linecache.getline(str(path), int(number)).strip()
            return f"{str(shown).rpartition('site-packages/')[2]}:{number}: {code}".removesuffix(": ")
    return None
