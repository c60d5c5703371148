"""The entry point."""

import errno
import importlib
import io
import sys
import traceback
from collections.abc import Sequence

from vitbench.cli.parser import exported_into, parse
from vitbench.records.errors import UsageError

_USAGE, _INTERRUPTED = 2, 130
_REMEDIES = {
    errno.ENOSPC: "Free some disk space, and run again. Finished work is kept.",
    errno.EDQUOT: "Free some disk space, and run again. Finished work is kept.",
    errno.ENOMEM: "Free some memory, or give fewer --jobs.",
}


def _command(arguments: Sequence[str]) -> int:
    try:
        flags = parse(arguments)
        return int(importlib.import_module(f"vitbench.cli.{flags.command}").command(flags))
    except Exception:
        if (folder := exported_into(arguments)) is not None:
            from vitbench.exporting.store import ArtifactStore

            ArtifactStore(folder).mark_unfinished()
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        return _command(sys.argv[1:] if arguments is None else arguments)
    except UsageError as error:
        print(f"vitbench: {error}", file=sys.stderr)
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check that the place exists, and that you may read and write there.")
        print(
            f"vitbench: {error.strerror or error}{f': {error.filename}' if error.filename else ''}. {remedy}",
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        print("vitbench: Interrupted. Finished work is kept.", file=sys.stderr)
        return _INTERRUPTED
    except Exception:
        # Python would exit with 1, which a gate reads as a broken artifact.
        print(f"{traceback.format_exc()}vitbench: This is a fault in vitbench. Please report it.", file=sys.stderr)
    return _USAGE
