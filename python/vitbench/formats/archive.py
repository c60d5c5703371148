"""The zip archive that torch saves its formats in."""

import pickletools
import re
import zipfile
from collections.abc import Iterable


class Archive:
    def __init__(self, opened: zipfile.ZipFile) -> None:
        self._opened = opened
        # torch puts everything in a folder named after the saved file, so strip it. The oldest packages have none.
        self.names = {re.sub(r"^(?!data/aotinductor/)[^/]*/", "", name): name for name in opened.namelist()}

    def read(self, name: str) -> bytes:
        return self._opened.read(self.names[name])

    def text(self, pattern: str) -> str:
        """Returns the joined text of all the files whose whole name matches the pattern."""
        return "\n".join(self.read(name).decode(errors="replace") for name in self.names if re.fullmatch(pattern, name))

    def saved_on(self, *pickles: str) -> str:
        """Returns the first accelerator that a pickled tensor was on, or "cpu" if there is none."""
        devices = (device for name in pickles for device in _storage_devices(self.read(name)))
        return next((device for device in devices if re.fullmatch(r"mps|[a-z]+:\d+", device)), "cpu")


def _storage_devices(pickled: bytes) -> Iterable[str]:
    """Yields each storage's device, the last string of its persistent id. A string may come from the pickle's memo."""
    memo: dict[object, str] = {}
    latest, top_is_string = "", False
    for operation, argument, _ in pickletools.genops(pickled):
        if operation.name in ("BINPUT", "LONG_BINPUT") and top_is_string:
            memo[argument] = latest
        elif operation.name in ("BINGET", "LONG_BINGET"):
            latest = memo.get(argument, latest)
        elif operation.name == "BINPERSID":
            yield latest
        if top_is_string := "UNICODE" in operation.name:
            latest = str(argument)
