"""The entry point."""

import errno
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence

from vitbench.cli.parser import exported_into, parse, typed_kwargs
from vitbench.records import secrets
from vitbench.records.errors import UsageError

_USAGE, _INTERRUPTED = 2, 130
_REMEDIES = {
    errno.ENOSPC: "Free some disk space, and run again. Finished work is kept.",
    errno.EDQUOT: "Free some disk space, and run again. Finished work is kept.",
    errno.ENOMEM: "Free some memory, or give fewer --jobs.",
}


def _command(arguments: Sequence[str]) -> int:
    """Runs the command. If an `export` raises, its artifacts folder is marked as unfinished."""
    try:
        flags = parse(arguments)
        return int(importlib.import_module(f"vitbench.cli.{flags.command}").command(flags))
    except Exception:
        if (folder := exported_into(arguments)) is not None:
            from vitbench.core.artifacts.store import ArtifactStore

            ArtifactStore(folder).mark_unfinished()
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return _command(arguments)
    except UsageError as error:
        message = f"vitbench: {error}"
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check that the place exists, and that you may read and write there.")
        message = f"vitbench: {error.strerror or error}{f': {error.filename}' if error.filename else ''}. {remedy}"
    except KeyboardInterrupt:
        _print_error("vitbench: Interrupted. Finished work is kept.")
        return _INTERRUPTED
    except Exception:
        # Python would exit with 1, which a gate reads as a broken artifact.
        message = f"{traceback.format_exc()}vitbench: This is a fault in vitbench. Please report it."
    _print_error(secrets.concealed(message, typed_kwargs(arguments)))
    return _USAGE


def _print_error(text: str) -> None:
    """Prints to stderr. A closed pipe is replaced by /dev/null, or the flush at exit would change the exit code."""
    try:
        print(text, file=sys.stderr, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
