"""An interpreter for each torch release: found, or made with uv and kept in the cache."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from vitbench.features.compare.releases.indexes import (
    FRESH_TORCH,
    TORCHVISION,
    Channel,
    Chosen,
    Indexes,
    date_of,
    index_flags,
)
from vitbench.features.compare.releases.uv import Uv, UvError
from vitbench.formats import NEEDS
from vitbench.records.case import digest
from vitbench.records.errors import UsageError
from vitbench.system import cache, files, locks
from vitbench.system.toolchain import interpreter

_CUDA_HEADER = "nvidia-cuda-cccl"  # torch's compiler needs it for a GPU, and torch's own wheels lack it.
_PINNED_LIBRARIES = (
    "timm",
    "transformers",
    "vit-pytorch",
    "pillow-heif",
    "einops",
    "numpy",
    "pillow",
    "safetensors",
    _CUDA_HEADER,
    *NEEDS,
)
_VERSION = r"\d+\.\d+(?:\.\d+)?(?:\+\w+)?"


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


def libraries_here() -> dict[str, str]:
    """Returns the installed versions of the libraries that each torch environment must get too."""
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in metadata.distributions() if package.name
    }
    # Some libraries publish their build for GPUs under a name of its own. The two would overwrite each other's files.
    names = (f"{name}-gpu" if f"{name}-gpu" in installed else name for name in _PINNED_LIBRARIES)
    return {name: installed[name] for name in names if name in installed}


class Environments:
    """Creates a cached environment for each torch. `vitbench cache --prune` spares those in use until `close`."""

    def __init__(self, uv: Uv, scratch: Path, libraries: Mapping[str, str]) -> None:
        self._uv, self._indexes = uv, Indexes(uv, scratch)
        self._pins = [f"{name}=={version}" for name, version in sorted(libraries.items())]
        self._chosen: dict[Torch, Chosen] = {}  # A nightly may come out while the command runs.
        self._in_use = contextlib.ExitStack()

    def python_of(self, torch: Torch) -> str:
        if torch.channel is Channel.LOCAL:
            return str(torch.name)
        try:
            return self._make(torch.channel, self._choose(torch))
        except UvError as error:
            raise UsageError(
                f"torch {torch} cannot be installed for Python {sys.version_info[0]}.{sys.version_info[1]}. "
                "Check that the release exists, and has a wheel for this Python and a matching torchvision, "
                f"or give the path of an interpreter that has it.\nThe cause: {error}"
            ) from None

    def notes_on(self, torch: Torch) -> tuple[str, ...]:
        """Returns the notes on which version was chosen for an installed torch."""
        return self._chosen[torch].notes if torch in self._chosen else ()

    def between(self, good: Torch, bad: Torch) -> list[Torch]:
        """Lists the stable releases between two, oldest first, and then the later nightlies if `bad` is a nightly."""
        try:
            oldest, newest = Version(self._choose(good).version).public, self._choose(bad).version
            to_nightly = Version(newest).is_devrelease
            only_nightlies = to_nightly and Version(oldest).is_devrelease
            stable = [] if only_nightlies else self._indexes.between(Channel.STABLE, oldest, newest)
            last = Version([oldest, *stable][-1]).public
            nightlies = self._indexes.between(Channel.NIGHTLY, last, newest) if to_nightly else []
        except UvError as error:
            raise UsageError(f"The releases from {good} to {bad} cannot be listed. uv said: {error}") from None
        versions = {Torch(Channel.STABLE, Version(version).public): Version(version).public for version in stable}
        versions |= {Torch(Channel.NIGHTLY, date_of(version)): version for version in nightlies}
        self._chosen |= {torch: Chosen(version) for torch, version in versions.items()}
        return list(versions)

    def close(self) -> None:
        self._in_use.close()

    def _choose(self, torch: Torch) -> Chosen:
        if torch not in self._chosen:
            self._chosen[torch] = self._indexes.choose(torch.channel, torch.name)
        return self._chosen[torch]

    def _make(self, channel: Channel, chosen: Chosen) -> str:
        """Returns the Python of the cached environment, which is rebuilt if it is incomplete or has other versions."""
        version, origins = chosen.version, [*self._uv.settings.origins(), *chosen.wheels]
        key = digest(index_flags(channel), self._pins, os.path.realpath(sys.executable), *origins)[:12]
        folder, wanted = files.cache_folder() / "torch" / f"{version}-{key}", [f"torch=={version}", TORCHVISION]
        python, marker = str(folder / "bin" / "python"), folder / cache.WHOLE_ENVIRONMENT
        self._in_use.enter_context(cache.using(folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locks.holding(Path(f"{folder}.lock"), f"the environment of torch {version}"):
            if marker.exists() and os.path.exists(python) and not _unmet(folder, [*wanted, *self._pins]):
                return python
            marker.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                self._install(channel, folder, wanted)
                if unmet := _unmet(folder, [*wanted, *self._pins]):
                    raise UvError(f"uv installed other versions than it was asked for: {'; '.join(unmet)}.")
                marker.touch()
            finally:
                if not marker.exists():
                    shutil.rmtree(folder, ignore_errors=True)
        return python

    def _install(self, channel: Channel, folder: Path, wanted: list[str]) -> None:
        settings = self._indexes.settings_for(channel)
        install = ["pip", "install", "--quiet", "--only-binary", "torch,torchvision"]
        install += ["--python", str(folder / "bin" / "python")]
        self._uv(["venv", "--quiet", "--no-project", "--python", sys.executable, str(folder)], settings)
        self._uv(
            [*install, *index_flags(channel), *(FRESH_TORCH if channel is Channel.TEST else ()), *wanted], settings
        )
        if self._pins:  # These are installed separately, because PyTorch's own indexes hold other versions of some.
            self._uv([*install, wanted[0], "setuptools", *self._pins], self._uv.settings)


def _unmet(folder: Path, wanted: Iterable[str]) -> list[str]:
    """Describes each requirement that the environment does not meet, including torchvision's requirement on torch."""
    packages = metadata.distributions(path=[str(path) for path in folder.glob("lib/*/site-packages")])
    installed = {canonicalize_name(package.name): package for package in packages if package.name}
    vision = installed.get(canonicalize_name("torchvision"))
    of_vision = [Requirement(line) for line in (vision.requires if vision else None) or ()]
    unmet = []
    for need in [*map(Requirement, wanted), *(pin for pin in of_vision if pin.name == "torch" and not pin.marker)]:
        package = installed.get(canonicalize_name(need.name))
        if package is None or not need.specifier.contains(package.version, prereleases=True):
            unmet.append(f"{package.version if package else 'nothing'} for {need}")
    return unmet
