"""Reads a revision out of the user's git repository. Nothing here writes into it, so a kill can harm nothing."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from vitbench.records.errors import UsageError

_READ_ONLY = ("core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=false", "core.hooksPath=/dev/null")
# git sets these variables when it runs a hook, and they point to the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        if shutil.which("git") is None:
            raise UsageError("`diff` needs git. Install it.")
        return cls(
            Path(
                cls(folder)
                ._git("rev-parse", "--show-toplevel", remedy="Run it inside your repository.")
                .removesuffix("\n")
            )
        )

    def commit_of(self, revision: str) -> str:
        remedy = f"There is no revision {revision!r}. In CI, fetch it first: a shallow clone has only one commit."
        return self._git(
            "rev-parse", "--verify", "-q", "--end-of-options", f"{revision.strip()}^{{commit}}", remedy=remedy
        ).strip()

    def copy_out(self, commit: str, folder: Path, scratch: Path) -> None:
        """Writes the files of a commit, including its submodules, into `folder`."""
        tmp_index = {"GIT_INDEX_FILE": str(scratch / commit)}
        folder.mkdir(parents=True, exist_ok=True)
        self._git(
            "read-tree", "--no-recurse-submodules", commit, environment=tmp_index, remedy=f"Fetch it in {self.root}."
        )
        self._git("checkout-index", "--all", f"--prefix={folder}/", environment=tmp_index)
        for path, inner in self._submodules(commit):
            Repository(self.root / path).copy_out(inner, folder / path, scratch)

    def ignored(self) -> list[Path]:
        """The files and whole folders that git ignores, in the submodules too."""
        paths = self._ls_files("--others", "--ignored", "--exclude-standard", "--directory")
        inner = (self.root / path for path in self._ls_files("--cached") if (self.root / path / ".git").exists())
        return [*(self.root / path for path in paths), *(path for root in inner for path in Repository(root).ignored())]

    def untracked(self) -> list[str]:
        """The files that git neither tracks nor ignores."""
        return self._ls_files("--others", "--exclude-standard")

    def own_files(self) -> set[str]:
        """Returns every file that git does not ignore, in the submodules too, relative to the root."""
        files = set(self._ls_files("--cached", "--others", "--exclude-standard"))
        inner = (path for path in files if (self.root / path / ".git").exists())
        return files | {os.path.join(path, file) for path in inner for file in Repository(self.root / path).own_files()}

    def files_at(self, commit: str) -> list[str]:
        return self._git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1]

    def _submodules(self, commit: str) -> list[tuple[str, str]]:
        """Returns the path and commit of each of the commit's submodules that is checked out here."""
        entries = (line.partition("\t") for line in self._git("ls-tree", "-r", "-z", commit).split("\0"))
        submodules = ((path, head.split()[2]) for head, _, path in entries if head.startswith("160000"))
        return [(path, inner) for path, inner in submodules if (self.root / path / ".git").exists()]

    def _ls_files(self, *flags: str) -> list[str]:
        return self._git("ls-files", "-z", *flags).split("\0")[:-1]

    def _git(self, *arguments: str, environment: Mapping[str, str] | None = None, remedy: str = "") -> str:
        inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
        process = subprocess.run(
            ["git", "--no-optional-locks", *(part for setting in _READ_ONLY for part in ("-c", setting)), *arguments],
            cwd=self.root,
            env={**inherited, **(environment or {})},
            capture_output=True,
            check=False,
        )
        if process.returncode != 0:
            error = os.fsdecode(process.stderr).strip().partition("\n")[0]
            raise UsageError(f"git says: {error}. {remedy}".strip() if error else remedy)
        return os.fsdecode(process.stdout)


def packages_in(files: Iterable[str]) -> dict[str, str]:
    """Maps each Python package that the repository's projects could install to the folder that contains it."""
    paths = [Path(file) for file in files]
    projects = {Path(), *(path.parent for path in paths if path.name in _PROJECT_FILES)}
    homes = {project / inner for project in projects for inner in ("", "src", "python", "lib")}
    packages = (path.parent for path in sorted(paths, key=lambda path: -len(path.parts)) if path.name == "__init__.py")
    return {package.name: str(package.parent) for package in packages if package.name and package.parent in homes}
