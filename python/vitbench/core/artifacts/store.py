"""The artifacts folder. It never holds partial files: they are written to a staging folder and then moved in."""

import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vitbench.records import secrets
from vitbench.records.case import Case, Model, Reference, digest, size_text
from vitbench.records.errors import Cause, Failure, UsageError
from vitbench.records.job import StoredModel
from vitbench.records.manifest import FOLDER_SCHEMA, ArtifactManifest, ModelFacts, Plan, ReferenceManifest
from vitbench.system import files, locks
from vitbench.system.scratch import Scratch

_PLAN, _REFERENCE, _MANIFEST = "plan.json", "reference.json", "manifest.json"
_UNFINISHED = "latest-export-unfinished"


@dataclass(frozen=True)
class _Versioned:
    schema: int


class ArtifactStore:
    def __init__(self, folder: Path) -> None:
        self.shown, self.folder = folder, folder.absolute()
        self._staging: Scratch | None = None

    def reference_folder(self, reference: Reference) -> Path:
        """Returns a reference's folder. Stored folders are found by this name, so the naming scheme must not change."""
        model = reference.model
        name = re.sub(r"[^A-Za-z0-9_]+", "-", model.spec)[-60:].strip("-")
        size = "own" if reference.size is None else size_text(reference.size)
        unique = digest(model.spec, model.location, reference.device, reference.variant)[:8]
        device = re.sub(r"\W", "", reference.device)
        return self.folder / f"{name}-{device}-{reference.precision}-b{reference.batch}-{size}-{unique}"

    def reference_folders(self) -> list[Path]:
        return sorted(manifest.parent for manifest in self.folder.glob(f"*/{_REFERENCE}"))

    def stored_model(self, reference: Reference, facts: ModelFacts) -> StoredModel:
        return StoredModel(reference, facts, str(self.reference_folder(reference)))

    def case_folder(self, case: Case) -> Path:
        name = str(case.target)
        if (exporter := case.target.exporter) is not None:  # Paths that differ only in punctuation must not clash.
            name = f"{case.target.format}-{exporter.name[:60]}-{digest(case.target.route)[:8]}"
        lowered = f"-{case.lowered_to}" if case.lowered_to else ""
        return self.reference_folder(case.exported_from) / re.sub(r"\W", "-", name + lowered)

    def reference(self, reference: Reference) -> ReferenceManifest | None:
        manifest = files.read_record(self.reference_folder(reference) / _REFERENCE, ReferenceManifest)
        return manifest if manifest and all(map(_is_plain_name, manifest.files)) else None

    def artifact(self, case: Case) -> ArtifactManifest | None:
        manifest = files.read_record(self.case_folder(case) / _MANIFEST, ArtifactManifest)
        return manifest if manifest and all(map(_stays_inside, _files_of(manifest))) else None

    @property
    def plan_file(self) -> Path:
        return self.folder / _PLAN

    def plan(self) -> Plan | None:
        """Reads the current plan, without waiting for an export that is under way."""
        return files.read_record(self.plan_file, Plan)

    def files_of(self, case: Case) -> list[Path]:
        """Returns the paths of a case's files and of its reference's files, manifests included."""
        reference, artifact = self.reference(case.reference), self.artifact(case)
        return [
            *(
                self.reference_folder(case.reference) / name
                for name in [_REFERENCE, *(reference.files if reference else ())]
            ),
            *(self.case_folder(case) / name for name in [_MANIFEST, *(_files_of(artifact) if artifact else ())]),
        ]

    def workdir(self, plan: Plan) -> Path:
        """Returns the folder where the export ran if the models' files are still there, or else the current folder."""
        original = Path(os.path.normpath(self.folder.resolve() / plan.workdir))
        needed = {path for case in plan.cases for path in _paths_of(case.reference.model)}

        def count_present(folder: Path) -> int:
            return sum((folder / path).exists() for path in needed)

        return original if original.is_dir() and count_present(original) >= count_present(Path.cwd()) else Path.cwd()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Plan]:
        """Locks the folder and yields its plan, after any running export. A read-only folder needs no lock."""
        if not (self.folder / _PLAN).is_file():
            raise UsageError(
                f"Nothing has been exported into {self.shown}. Run `vitbench export` first, or give --artifacts."
            )
        with self._locked() if os.access(self.folder, os.W_OK) else contextlib.nullcontext():
            self._refuse_newer()
            if (plan := files.read_record(self.folder / _PLAN, Plan)) is None or not plan.cases:
                raise UsageError(f"{self.shown / _PLAN} is damaged. Run `vitbench export` again.")
            yield plan

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"{self.shown} is a file. Give --artifacts a folder.")
        if self._has_a_foreign_plan():
            raise UsageError(
                f"{self.shown / _PLAN} would be overwritten, and vitbench did not write it. Give another --artifacts."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self._refuse_newer()
            with contextlib.closing(Scratch(self.folder)) as self._staging:
                yield

    def mark_unfinished(self) -> None:
        """Marks the stored plan as that of an earlier export, until the next plan is written. No file is changed."""
        if self.plan_file.is_file() and not self._has_a_foreign_plan():
            with contextlib.suppress(OSError):  # A folder that cannot be written is not being exported into.
                (self.folder / _UNFINISHED).mkdir(exist_ok=True)

    def unfinished(self) -> Failure | None:
        if not (self.folder / _UNFINISHED).exists():
            return None
        return Failure(
            Cause.USAGE,
            f"The latest export into {self.shown} failed or was cut short, and this case is from the one before it.",
            remedy="Run `vitbench export` again, and see that it ends well. "
            f"To run the earlier export, remove {self.shown / _UNFINISHED}.",
        )

    def stage(self) -> Path:
        """Creates an empty staging folder on the store's disk. It works only inside `writing()`."""
        assert self._staging is not None
        return Path(tempfile.mkdtemp(dir=self._staging.folder))

    def put_plan(self, cases: Sequence[Case]) -> None:
        old, workdir = self.plan(), os.path.relpath(Path.cwd(), self.folder.resolve())
        earlier = {
            (self.reference_folder(case.reference), self.case_folder(case)): case
            for case in ((*old.earlier, *old.cases) if old and old.workdir == workdir else ())
            if self.reference_folder(case.reference).is_dir() and not secrets.hold_a_secret(case.reference.model.kwargs)
        }
        files.write_record(self.folder / _PLAN, Plan(FOLDER_SCHEMA, workdir, tuple(cases), tuple(earlier.values())))
        with contextlib.suppress(FileNotFoundError):
            (self.folder / _UNFINISHED).rmdir()

    def put_reference(self, reference: Reference, manifest: ReferenceManifest, staged: Path) -> None:
        old = self.reference(reference)
        folder = _move_in(staged, self.reference_folder(reference), _REFERENCE)
        for name in old.files.keys() - manifest.files.keys() if old else ():
            _remove(folder / name)
        moved = {name: files.moved(folder / name, stamp) for name, stamp in manifest.files.items()}
        files.write_record(folder / _REFERENCE, dataclasses.replace(manifest, files=moved))

    def put_artifact(self, case: Case, manifest: ArtifactManifest, staged: Path) -> None:
        folder, old = self.case_folder(case), self.artifact(case)
        manifest = secrets.concealed(manifest, case.reference.model.kwargs)
        for name in _files_of(old) if old else ():
            _remove(folder / Path(name).parts[0])
        _move_in(staged, folder, _MANIFEST)
        stamp = manifest.stamp and files.moved(folder / str(manifest.file), manifest.stamp)
        companions = {name: files.moved(folder / name, old_stamp) for name, old_stamp in manifest.companions.items()}
        files.write_record(folder / _MANIFEST, dataclasses.replace(manifest, stamp=stamp, companions=companions))

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return locks.holding(self.folder / ".lock", self.shown)

    def _has_a_foreign_plan(self) -> bool:
        """Whether plan.json was written by another program. A damaged one does not count, and is overwritten."""
        content = files.read_record(self.plan_file, object)
        return bool(content) and not (isinstance(content, dict) and "schema" in content)

    def _refuse_newer(self) -> None:
        stored = files.read_record(self.folder / _PLAN, _Versioned)
        if stored is not None and stored.schema > FOLDER_SCHEMA:
            raise UsageError(
                f"{self.shown} was made by a newer vitbench. Upgrade vitbench, or give another --artifacts."
            )


def _paths_of(model: Model) -> list[str]:
    """Returns the paths where the model's code may be, relative to the working directory."""
    if model.package is not None:
        return [model.package, f"{model.package}.py"]
    return [model.location or model.name]


def _is_plain_name(name: str) -> bool:
    """Whether the name has no folder part. A reference's manifest may name only files in its own folder."""
    return name == Path(name).name and name not in ("", "..")


def _files_of(manifest: ArtifactManifest) -> list[str]:
    return [] if manifest.file is None else [manifest.file, *manifest.companions]


def _stays_inside(name: str) -> bool:
    """Whether a relative path stays inside its folder. An artifact's files may be in subfolders."""
    return all(part not in ("", ".", "..") for part in name.split("/"))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _move_in(staged: Path, folder: Path, manifest_name: str) -> Path:
    """Moves staged files in. The old manifest is deleted first, so that it never describes the new files."""
    folder.mkdir(exist_ok=True)
    (folder / manifest_name).unlink(missing_ok=True)
    for file in staged.iterdir():
        _remove(folder / file.name)  # No folder can be moved over another.
        file.replace(folder / file.name)
    return folder
