"""The zip archive that torch saves its formats in."""

import pickletools
import re
import zipfile
from collections.abc import Iterable


class Archive:
    def __init__(self, opened: zipfile.ZipFile) -> None:
        self._opened = opened
        # All lies in one folder, which is named as the file was when it was saved. The oldest packages have none.
        self.names = {re.sub(r"^(?!data/aotinductor/)[^/]*/", "", name): name for name in opened.namelist()}

    def read(self, name: str) -> bytes:
        return self._opened.read(self.names[name])

    def text(self, pattern: str) -> str:
        """Of all the files whose whole name matches."""
        return "\n".join(self.read(name).decode(errors="replace") for name in self.names if re.fullmatch(pattern, name))

    def saved_on(self, *pickles: str) -> str:
        """The first accelerator that a pickled tensor was on, or else the CPU."""
        places = (place for name in pickles for place in _storage_places(self.read(name)))
        return next((place for place in places if re.fullmatch(r"mps|[a-z]+:\d+", place)), "cpu")


def _storage_places(pickled: bytes) -> Iterable[str]:
    """A storage is pickled as a persistent id, whose last text is its device. A text may be repeated by number."""
    texts: dict[object, str] = {}
    latest, on_top = "", False
    for operation, argument, _ in pickletools.genops(pickled):
        if operation.name in ("BINPUT", "LONG_BINPUT") and on_top:
            texts[argument] = latest
        elif operation.name in ("BINGET", "LONG_BINGET"):
            latest = texts.get(argument, latest)
        elif operation.name == "BINPERSID":
            yield latest
        if on_top := "UNICODE" in operation.name:
            latest = str(argument)
