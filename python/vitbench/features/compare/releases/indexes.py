"""Which torch releases the package indexes hold: the user's own for stable ones, and PyTorch's for the others."""

import datetime
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import islice, takewhile
from pathlib import Path

from packaging.version import Version

from vitbench.features.compare.releases.uv import NoSolutionError, Uv, UvError
from vitbench.features.compare.releases.uv_settings import UvSettings
from vitbench.records.errors import UsageError
from vitbench.records.words import Word

_TORCH_INDEXES = "https://download.pytorch.org/whl"
# Earlier ones ask for no version of torch, so uv would take one where the matching torchvision is missing.
TORCHVISION = "torchvision>=0.3"
FRESH_TORCH = ("--refresh-package", "torch", "--refresh-package", "torchvision")
_MOST_NIGHTS_BACK = 7
_USUAL_AGE_DAYS, _RETIRED_AGE_DAYS = 2, 14
_ANOTHER_VARIANT = "Set VITBENCH_TORCH_VARIANT to a variant that PyTorch still builds, such as cpu or a later CUDA's"


class Channel(Word):
    STABLE = "stable"
    TEST = "test"
    NIGHTLY = "nightly"
    LOCAL = "local"


@dataclass(frozen=True)
class Chosen:
    version: str
    notes: tuple[str, ...] = ()
    """Notes on why this version may not be the one that the user expects."""
    wheels: tuple[str, ...] = ()
    """A release candidate's checksums. Each candidate takes the place of the one before, under the same version."""


def variant_here() -> str:
    """Returns the PyTorch index variant, such as cpu or cu126: VITBENCH_TORCH_VARIANT, or the installed torch's."""
    if named := os.environ.get("VITBENCH_TORCH_VARIANT"):
        return named
    try:
        version_file = Path(str(metadata.distribution("torch").locate_file("torch/version.py"))).read_text()
    except (metadata.PackageNotFoundError, OSError):
        return "cpu"
    cuda = re.search(r"^cuda\b.*['\"](\d+)\.(\d+)", version_file, re.MULTILINE)
    return f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu"


def index_flags(channel: Channel) -> list[str]:
    """Returns uv flags that put a channel's index before the user's indexes, which still supply what it lacks."""
    if channel is Channel.STABLE:
        return []
    return ["--index", _index_of(channel), *(["--prerelease", "allow"] if channel is Channel.NIGHTLY else [])]


def date_of(version: str) -> str:
    return str(Version(version).dev or "")


def today() -> datetime.date:
    return datetime.datetime.now(datetime.timezone.utc).date()


@dataclass(frozen=True)
class Indexes:
    uv: Uv
    scratch: Path

    def settings_for(self, channel: Channel) -> UvSettings:
        """Returns uv's settings for a channel, without those that would let another index's torch replace its own."""
        settings = self.uv.settings
        return settings if channel is Channel.STABLE else settings.without("torch-backend", "index-strategy")

    def choose(self, channel: Channel, name: str | None) -> Chosen:
        """Picks a torch version. `name` is a version, a nightly's date, or None for the channel's newest."""
        if channel is Channel.STABLE:
            return Chosen(name or self._newest(channel, "torch"))
        if channel is Channel.NIGHTLY:
            return self._newest_nightly() if name is None else self._nightly_of(name)
        return self._candidate(name or self._newest_candidate())

    def between(self, channel: Channel, oldest: str, newest: str) -> list[str]:
        """Returns the channel's versions strictly between two, oldest first."""
        versions = self._below(channel, newest)
        return list(takewhile(lambda version: Version(Version(version).public) > Version(oldest), versions))[::-1]

    def _candidate(self, version: str) -> Chosen:
        pinned = self._pinned(Channel.TEST, f"torch=={version}", "--generate-hashes", *FRESH_TORCH)
        return Chosen(_version_in(pinned), wheels=tuple(re.findall(r"--hash=(\S+)", pinned)))

    def _newest_candidate(self) -> str:
        """Returns the newest release candidate. The index keeps those already released, which are refused."""
        candidate, stable = (Version(self._newest(channel, "torch")) for channel in (Channel.TEST, Channel.STABLE))
        if candidate.release <= stable.release:
            raise UsageError(
                f"There is no release candidate for {variant_here()}: the newest torch in the test channel is "
                f"{candidate.public}, and {stable.public} is released. Ask for nightly, or for test:{candidate.public} "
                f"by name.{f' {_ANOTHER_VARIANT}.' if candidate.release < stable.release else ''}"
            )
        return str(candidate)

    def _newest_nightly(self) -> Chosen:
        """Picks the newest nightly that has a matching torchvision, which is often built a day later."""
        nightlies = self._nightlies()
        newest = next(nightlies)
        _age_days(newest)
        version = newest if self._has_torchvision(newest) else None
        version = version or next(filter(self._has_torchvision, islice(nightlies, _MOST_NIGHTS_BACK)), newest)
        notes = [f"The newest nightly, {newest}, has no torchvision that installs with it, so {version} was taken."]
        notes = notes if version != newest else []
        if (days := _age_days(version)) > _USUAL_AGE_DAYS:
            notes.append(f"The nightly {version} is {days} days old.")
        return Chosen(version, tuple(notes))

    def _nightly_of(self, date: str) -> Chosen:
        nearest = ""
        for nearest in self._nightlies():
            if date_of(nearest) <= date:
                break
        if date_of(nearest) != date:
            raise NoSolutionError(f"There is no nightly of that date. The nearest is {nearest}.")
        return Chosen(nearest)

    def _nightlies(self) -> Iterator[str]:
        """Yields the nightly versions, newest first. Raises UsageError if there is none."""
        try:
            newest = self._newest(Channel.NIGHTLY, "torch")
        except NoSolutionError as error:
            raise UsageError(
                f"PyTorch's index has no nightly for {variant_here()} and this Python. {_ANOTHER_VARIANT}.\n"
                f"uv said: {error}"
            ) from None
        if not _is_nightly(newest):
            raise UsageError(
                f"The newest torch in the nightly channel is {newest}, which is no nightly. "
                "Set VITBENCH_TORCH_INDEX to a mirror of PyTorch's own indexes, or unset it."
            )
        yield newest
        yield from self._below(Channel.NIGHTLY, newest)

    def _below(self, channel: Channel, version: str) -> Iterator[str]:
        """Yields the channel's versions older than `version`, newest first."""
        while True:
            try:
                version = self._newest(channel, f"torch<{Version(version).public}")
            except NoSolutionError:
                return
            if _is_nightly(version) == (channel is Channel.NIGHTLY):
                yield version

    def _has_torchvision(self, nightly: str) -> bool:
        flags = [*index_flags(Channel.NIGHTLY), "--only-binary", "torch,torchvision"]
        try:
            self._resolve([f"torch=={nightly}", TORCHVISION], flags, self.settings_for(Channel.NIGHTLY))
        except NoSolutionError:
            return False
        return True

    def _newest(self, channel: Channel, requirement: str) -> str:
        return _version_in(self._pinned(channel, requirement))

    def _pinned(self, channel: Channel, requirement: str, *more: str) -> str:
        """Pins a requirement. Test and nightly use only PyTorch's index, as another would offer a stable release."""
        flags = [*more, "--no-deps", "--only-binary", ":all:", "--prerelease"]
        if channel is Channel.STABLE:
            return self._resolve([requirement], [*flags, "disallow"], self.uv.settings)
        flags += ["allow", "--default-index", _index_of(channel)]
        return self._resolve([requirement], flags, self.uv.settings.without())

    def _resolve(self, requirements: Sequence[str], flags: Sequence[str], settings: UvSettings) -> str:
        """Returns the versions that uv picks, as the text of a requirements file."""
        input_file, output_file = self.scratch / "requirements.in", self.scratch / "requirements.txt"
        input_file.write_text("\n".join(requirements))
        output_file.unlink(missing_ok=True)  # uv would prefer the versions in it.
        command = [*shlex.split("pip compile --quiet --no-header --no-annotate"), "--python", sys.executable]
        self.uv([*command, *flags, "--output-file", str(output_file), str(input_file)], settings)
        return output_file.read_text()


def _version_in(pinned: str) -> str:
    if not (match := re.search(r"^torch==(\S+)", pinned, re.MULTILINE)):
        raise UvError(f"uv picked no torch: {pinned}")
    return match[1]


def _index_of(channel: Channel) -> str:
    return f"{os.environ.get('VITBENCH_TORCH_INDEX', _TORCH_INDEXES).rstrip('/')}/{channel}/{variant_here()}"


def _is_nightly(version: str) -> bool:
    return bool(re.fullmatch(r"20\d\d[01]\d[0-3]\d", date_of(version)))


def _age_days(nightly: str) -> int:
    """Returns a nightly's age. A very old one is refused: the index keeps a retired variant's last nightly forever."""
    built = datetime.datetime.strptime(date_of(nightly), "%Y%m%d").date()
    if (days := (today() - built).days) > _RETIRED_AGE_DAYS:
        raise UsageError(
            f"The newest nightly for {variant_here()} is {nightly}, which is {days} days old. "
            f"{_ANOTHER_VARIANT}, or ask for nightly:{built} by name."
        )
    return days
