"""An interpreter for each torch release: found, or made with uv and kept in the cache."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from vitbench.records.case import digest
from vitbench.records.errors import UsageError
from vitbench.records.words import Word
from vitbench.system import files
from vitbench.system.uv import Uv, UvError

_TORCH_INDEXES = "https://download.pytorch.org/whl"
_SAME_AS_HERE = ("timm", "transformers", "vit-pytorch", "einops", "numpy", "pillow", "safetensors")
_VERSION = r"\d+\.\d+(?:\.\d+)?(?:\+\w+)?"


class Channel(Word):
    STABLE = "stable"
    TEST = "test"
    NIGHTLY = "nightly"
    LOCAL = "local"


@dataclass(frozen=True)
class Torch:
    channel: Channel
    name: str | None
    """A version, a nightly's date, or an interpreter's path. None for the channel's newest."""

    def __str__(self) -> str:
        if self.channel in (Channel.STABLE, Channel.LOCAL) and self.name:
            return self.name
        return f"{self.channel}:{self.name}" if self.name else str(self.channel)


def parse_torch(text: str) -> Torch:
    word = text.strip().lower()
    if word in (Channel.STABLE, Channel.TEST, Channel.NIGHTLY):
        return Torch(Channel(word), None)
    if match := re.fullmatch(rf"(test:)?v?({_VERSION})", word):
        return Torch(Channel.TEST if match[1] else Channel.STABLE, match[2])
    if match := re.fullmatch(r"nightly:(\d{4})-?(\d\d)-?(\d\d)", word):
        return Torch(Channel.NIGHTLY, "".join(match.groups()))
    if os.sep in text or shutil.which(text) or os.path.exists(text):
        return Torch(Channel.LOCAL, interpreter(text))
    raise UsageError(
        f"{text!r} names no torch. Write 2.14.1, stable, test:2.17.0, nightly, nightly:2026-12-01, or a Python's path."
    )


def interpreter(path: str) -> str:
    """Links are not followed: a virtual environment's Python is a link out of it."""
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"There is no Python interpreter at {path}. Give the path of one that has torch.")
    return os.path.abspath(found)


def libraries_here() -> dict[str, str]:
    installed = {
        found.name.lower().replace("_", "-"): found.version for found in metadata.distributions() if found.name
    }
    return {name: installed[name] for name in _SAME_AS_HERE if name in installed}


def variant_here() -> str:
    """Which of PyTorch's own indexes suits this machine: the CUDA version of the installed torch."""
    try:
        version_file = Path(str(metadata.distribution("torch").locate_file("torch/version.py"))).read_text()
    except (metadata.PackageNotFoundError, OSError):
        return "cpu"
    cuda = re.search(r"^cuda\b.*['\"](\d+)\.(\d+)", version_file, re.MULTILINE)
    return f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu"


class Environments:
    def __init__(self, uv: Uv, scratch: Path, libraries: Mapping[str, str]) -> None:
        self._uv, self._scratch = uv, scratch
        self._pins = [f"{name}=={version}" for name, version in sorted(libraries.items())]

    def python_of(self, torch: Torch) -> str:
        if torch.channel is Channel.LOCAL:
            return str(torch.name)
        try:
            return self._make(torch.channel, self.version_of(torch))
        except UvError as error:
            raise UsageError(
                f"torch {torch} cannot be installed for Python {sys.version_info[0]}.{sys.version_info[1]}. "
                "Check that the release "
                "exists and has a wheel for this Python, or give the path of an interpreter that has it.\nuv "
                f"said: {error}"
            ) from None

    def version_of(self, torch: Torch) -> str:
        """Only what names no version needs the index."""
        if torch.name is not None and torch.channel is not Channel.NIGHTLY:
            return torch.name
        version = self._newest(torch.channel, "torch")
        while torch.name is not None and _date_of(version) > torch.name:
            version = self._newest(torch.channel, _below(version))
        if torch.name not in (None, _date_of(version)):
            raise UvError(f"There is no nightly of that date. The one before it is {version}.")
        return version

    def between(self, good: Torch, bad: Torch) -> list[Torch]:
        """The releases, or nightlies, that lie between two, oldest first."""
        if good.channel is Channel.LOCAL or bad.channel is Channel.LOCAL:
            return []
        channel = Channel.NIGHTLY if bad.channel is Channel.NIGHTLY else Channel.STABLE
        try:
            oldest, version, found = self.version_of(good), self.version_of(bad), list[Torch]()
        except UvError as error:
            raise UsageError(f"The releases from {good} to {bad} cannot be listed. uv said: {error}") from None
        while True:
            try:
                version = self._newest(channel, f"{_below(version)},>{Version(oldest).public}")
            except UvError as error:
                if "No solution found" in str(error):
                    return found[::-1]
                raise UsageError(f"The releases from {good} to {bad} cannot be listed. uv said: {error}") from None
            found.append(Torch(channel, _date_of(version) if channel is Channel.NIGHTLY else Version(version).public))

    def _newest(self, channel: Channel, requirement: str) -> str:
        (self._scratch / "requirements.in").write_text(requirement)
        # PyTorch's own index alone, or a stable release elsewhere would outrank a nightly.
        only = [] if channel is Channel.STABLE else ["--index-strategy", "first-index"]
        flags = ["--no-deps", "--no-header", "--no-annotate", "--only-binary", ":all:", "--python", sys.executable]
        said = self._uv(
            ["pip", "compile", *flags, *_index_flags(channel), *only, str(self._scratch / "requirements.in")]
        )
        if not (match := re.search(r"^torch==(\S+)", said, re.MULTILINE)):
            raise UvError(said)
        return match[1]

    def _make(self, channel: Channel, version: str) -> str:
        key = digest(_index_flags(channel), self._pins, os.path.realpath(sys.executable))[:12]
        folder = files.cache_folder() / "torch" / f"{version}-{key}"
        python, whole = str(folder / "bin" / "python"), folder / "vitbench-complete"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if whole.exists():
                return python
            shutil.rmtree(folder, ignore_errors=True)
            try:
                install = [
                    "pip",
                    "install",
                    "--quiet",
                    "--compile-bytecode",
                    "--only-binary",
                    "torch",
                    "--python",
                    python,
                ]
                self._uv(["venv", "--quiet", "--no-project", "--python", sys.executable, str(folder)])
                self._uv([*install, *_index_flags(channel), f"torch=={version}", "torchvision"])
                if self._pins:  # Apart, because PyTorch's own indexes hold other versions of some of these.
                    self._uv([*install, f"torch=={version}", "setuptools", *self._pins])
                whole.touch()
            finally:
                if not whole.exists():
                    shutil.rmtree(folder, ignore_errors=True)
        return python


def _index_flags(channel: Channel) -> list[str]:
    if channel is Channel.STABLE:
        return []
    root = os.environ.get("VITBENCH_TORCH_INDEX", _TORCH_INDEXES).rstrip("/")
    variant = os.environ.get("VITBENCH_TORCH_VARIANT") or variant_here()
    return [
        "--index",
        f"{root}/{channel}/{variant}",
        *(["--prerelease", "allow"] if channel is Channel.NIGHTLY else []),
    ]


def _date_of(version: str) -> str:
    return str(Version(version).dev or "")


def _below(version: str) -> str:
    return f"torch<{Version(version).public}"
