"""Refuses an output that would take the place of something that the command reads.

What a user's code reads, or which weights lie beside an export, is known only once a job has run. So besides the
known inputs, every file that is clearly not an earlier output is protected.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from vitbench.records.errors import UsageError

_HEAD_BYTES = 4096
_REPORT_SUFFIXES = (".md", ".markdown", ".html", ".htm")
_STARTS_OF_OUTPUTS = re.compile(
    rb'\{\s*"schema":\s*\d+,\s*"(created|id|environment|cases)"|'  # A result, or an explanation.
    rb'\{\s*"machine_info"|\{\s*"(schemaVersion|traceEvents)"|'
    rb"## \S+ vitbench: |<\?xml [^>]*>\s*<testsuites|(?i:<!doctype html>)|"
    rb'"""(Loads a file|Exports a model)'  # A script of --repro.
)


def refuse_to_overwrite(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Raises UsageError if an output is named twice, is an input, or is a file that vitbench did not write.

    `inputs` are files, or folders of which every file is read. Links and other paths to a file count as that file.
    """
    outputs = [output for output in outputs if not _is_a_stream(output)]
    for index, output in enumerate(outputs):
        if any(_file_identity(output) == _file_identity(other) for other in outputs[:index]):
            raise UsageError(f"{output} is named for two outputs. Give each its own.")
    refuse_inputs(outputs, inputs)
    for output in outputs:
        if output.is_file() and not _may_be_an_output(output):
            raise UsageError(
                f"{output} would be overwritten. vitbench did not write it, and your code may read it. "
                "Name another file, or remove that one."
            )


def refuse_inputs(written: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Raises UsageError if a file to be written is one of the inputs, or is in an input folder."""
    by_identity = {_file_identity(file): file for file in written}
    for source in inputs if by_identity else ():
        for file in _files_below(source) if source.is_dir() else [source]:
            if (output := by_identity.get(_file_identity(file))) is not None:
                alias = "" if output == file else f", as {output}"
                raise UsageError(f"{file} is an input, and would be overwritten{alias}. Write to another place.")


def _file_identity(file: Path) -> object:
    """Returns the file's device and inode, or its real path if it cannot be found."""
    try:
        status = file.stat()
    except OSError:
        return os.path.realpath(file)
    return status.st_dev, status.st_ino


def _is_a_stream(file: Path) -> bool:
    """Returns whether the path is not a regular file. /dev/stdout counts even if it is redirected to a file."""
    return bool(re.fullmatch(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+", str(file))) or (
        file.exists() and not file.is_file()
    )


def _files_below(top: Path) -> Iterable[Path]:
    visited = set()
    for folder, folders, names in os.walk(top, followlinks=True):
        if (identity := _file_identity(Path(folder))) in visited:
            folders.clear()
        else:
            visited.add(identity)
            yield from (Path(folder, name) for name in names)


def _may_be_an_output(file: Path) -> bool:
    """Guesses from the file's first bytes and suffix whether it is an earlier output, and so safe to overwrite."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if not head.strip() or _STARTS_OF_OUTPUTS.match(head.lstrip()):
        return True
    suffix = file.resolve().suffix.lower()
    if b"\0" in head or file.stat().st_nlink > 1:
        return False
    return suffix in _REPORT_SUFFIXES or (suffix == ".json" and not _holds_data(file, head))


def _holds_data(file: Path, head: bytes) -> bool:
    """Returns whether a .json file has real content, unlike `{}` or a placeholder that is not JSON."""
    try:
        return bool(json.loads(head))
    except ValueError:
        return head.lstrip()[:1] in (b"{", b"[") and (file.stat().st_size > len(head) or b"\n{" in head)
