"""Temporary folders that go when the command does, however it ends."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_PREFIX, _MARK = "vitbench-", ".vitbench-scratch"
# Jobs that are being killed may still add a file while the first removal is under way.
_KEEPER = 'read _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }'


class Scratch:
    """If the command is killed, a keeper process removes the folder. If that is killed too, the next command does."""

    def __init__(self, parent: Path | None = None) -> None:
        prefix, parent = (f".{_PREFIX}", parent) if parent else (_PREFIX, Path(tempfile.gettempdir()))
        for other in parent.glob(f"{prefix}*"):
            _remove_if_abandoned(other / _MARK)
        self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        # The mark is locked before it has its name, so no other command ever finds it free.
        self._mark = (self.folder / "mark").open("wb")
        fcntl.flock(self._mark, fcntl.LOCK_EX)
        (self.folder / "mark").rename(self.folder / _MARK)

    def close(self) -> None:
        self._mark.close()
        self._keeper.communicate()


def _remove_if_abandoned(mark: Path) -> None:
    with contextlib.suppress(OSError), mark.open("r+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(mark.parent)
