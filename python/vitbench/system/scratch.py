"""Temporary folders that are removed when the command ends, however it ends."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_PREFIX, _MARK = "vitbench-", ".vitbench-scratch"
# Jobs that are being killed may still add a file while the first removal is under way.
_CLEANUP_SCRIPT = 'read _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }'


class Scratch:
    """A temporary folder that a helper process removes, even after a kill. If both die, the next command does it."""

    def __init__(self, parent: Path | None = None) -> None:
        prefix, parent = (f".{_PREFIX}", parent) if parent else (_PREFIX, Path(tempfile.gettempdir()))
        for other in parent.glob(f"{prefix}*"):
            _remove_if_abandoned(other / _MARK)
        self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", _CLEANUP_SCRIPT, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        # The marker file is locked before it gets its final name, so no other command ever finds it unlocked.
        self._mark = (self.folder / "mark").open("wb")
        fcntl.flock(self._mark, fcntl.LOCK_EX)
        (self.folder / "mark").rename(self.folder / _MARK)

    def close(self) -> None:
        self._mark.close()
        self._cleaner.communicate()


def _remove_if_abandoned(mark: Path) -> None:
    with contextlib.suppress(OSError), mark.open("r+b") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(mark.parent)
