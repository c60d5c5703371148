"""`vitbench diff`: compares the working tree with a revision."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitbench.core.launching.options import MeasureOptions
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.results import incomplete
from vitbench.core.results.nights import CaseSummary
from vitbench.features.compare.diff.private_copy import PrivateCopy, can_forbid_writes
from vitbench.features.compare.diff.repository import Repository, packages_in
from vitbench.features.compare.sides.changes import with_gaps_marked
from vitbench.features.compare.sides.side_by_side import Side, compare_sides
from vitbench.records.case import Case, Source
from vitbench.records.checkout import Checkout
from vitbench.records.errors import UsageError
from vitbench.records.finding import Finding
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Change, Command, Result, Shift
from vitbench.records.words import listed
from vitbench.system import files
from vitbench.system.progress import Progress
from vitbench.system.scratch import Scratch
from vitbench.system.toolchain import open_toolchain

_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")
# These are the messages with which Python and torch's own writer report a denied write.
_DENIED = re.compile(r"Permission denied|Invalid cross-device link|File \S+ cannot be opened")


@dataclass(frozen=True)
class DiffRequest:
    revision: str
    request: Request
    timeout_seconds: float
    accept: bool = False


def diff(asked: DiffRequest, options: MeasureOptions, progress: Progress) -> Result:
    """Exports the revision and the working tree, each in a private copy, and compares them."""
    repository = Repository.around(here := Path.cwd())
    commit, own_files, root = repository.commit_of(asked.revision), repository.own_files(), repository.root
    files_then, ignored, untracked = repository.files_at(commit), repository.ignored(), repository.untracked()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch())).folder.resolve()
        base, head = (PrivateCopy(scratch / name, can_forbid_writes()) for name in ("base", "head"))
        repository.copy_out(commit, base.place_of(root), scratch)
        for copy in (base, head):
            copy.place_of(here).mkdir(parents=True, exist_ok=True)
        head.add(root / file for file in own_files if not (root / file / ".git").exists())
        old, new = (
            stack.enter_context(open_toolchain(sys.executable, asked.timeout_seconds, copy.place_of(here)))
            for copy in (base, head)
        )
        options.require_fit(plan := plan_cases(asked.request, new.resolve))
        named = _named_data(plan, root)
        for toolchain, copy, paths in ((old, base, files_then), (new, head, own_files)):
            copy.add(named, only_read=True)
            copy.add(ignored)
            toolchain.workers.checkout = _checkout(copy, root, paths)
            toolchain.workers.renew()
        existed = [case for case in plan if _existed(case, base.place_of(here), own_files, files_then)]
        if not existed:
            raise UsageError(f"None of these models is in {asked.revision}, so there is nothing to compare. Use `run`.")
        with _working_in(head.place_of(here)):
            after = Side.exported(new, plan, progress)
        with _working_in(base.place_of(here)), _naming_revision_in_errors(asked.revision):
            before = Side.exported(old, existed, progress)
        _require_isolation(before, root, own_files, named)
        _require_own_code(after, [root, head.place_of(root)])
        result = compare_sides(
            [before, after], [asked.revision.strip(), "the working tree"], options, progress, Command.DIFF
        )
    first, last = result.releases
    changes = (
        replace(change, since=None, after=None, current=change.current and not asked.accept)
        for change in _with_new_failures(result)
    )
    releases = replace(first, environment=replace(first.environment, commit=commit)), last
    result = replace(result, releases=releases, changes=tuple(changes), accepted=asked.accept)
    if asked.accept:
        return result
    copy_failures = _failures_from_copying(result, untracked)
    gaps = {case.id: copy_failures[case.id] for case in result.cases if case.id in copy_failures}
    result = incomplete.marked(
        replace(result, changes=tuple(change for change in result.changes or () if change.id not in gaps)), by_id=gaps
    )
    return with_gaps_marked(result, "If that is intended, give --accept.")


def _checkout(copy: PrivateCopy, root: Path, paths: Iterable[str]) -> Checkout:
    """Describes a side's copy for its workers: its packages, the read-only paths and the caches in the repository."""
    read_only = [root, *(path for path in copy.linked if not path.is_relative_to(root))] if copy.may_link else []
    caches = [tempfile.gettempdir(), str(files.cache_folder()), *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    inside = (path for path in (Path(cache).resolve() for cache in caches) if root in path.parents)
    return Checkout(
        str(root), str(copy.place_of(root)), packages_in(paths), tuple(map(str, read_only)), tuple(map(str, inside))
    )


def _with_new_failures(result: Result) -> Iterator[Change]:
    """Yields the result's changes, with a case that is both new and broken reported as a break."""
    failing = {case.id for case in result.cases if Gate().of_verdict(case) is Exit.BROKEN}
    for change in result.changes or ():
        yield replace(change, change=Shift.BROKE) if change.change == Shift.NEW and change.id in failing else change


def _failures_from_copying(result: Result, untracked: Sequence[str]) -> dict[str, Finding]:
    """Returns a finding for each case that failed only because its side runs in a copy, and so is not compared."""
    gaps = {}
    for side in result.releases:
        for case in (row for row in side.cases if not CaseSummary.of(row).is_right):
            messages = " ".join(finding.message for finding in case.findings)
            lacking = [file for file in untracked if re.search(rf"(?<![\w.-]){re.escape(Path(file).name)}\b", messages)]
            if _DENIED.search(messages):
                gaps[case.id] = incomplete.finding(
                    f"It failed in {side.label} where it opened a file, so it was not compared. `diff` lets nothing "
                    "write to the working tree, or to an ignored file or folder that is too large to copy.",
                    "Write by a relative path into a small folder, or into the folder that an exporter is given.",
                )
            elif lacking and side is result.releases[0]:
                gaps[case.id] = incomplete.finding(
                    f"{side.label} lacks {listed(lacking, 3)}, which git neither tracks nor ignores, "
                    "so it was not compared.",
                    "Add that to .gitignore, and both sides get it. So does a file that --weights names.",
                )
    return gaps


def _named_data(plan: Sequence[Case], root: Path) -> list[Path]:
    """Returns the paths that both sides get: data named by the flags, and scripts outside the repository."""

    def absolute(paths: Iterable[str | None]) -> set[Path]:
        return {Path(os.path.abspath(path)) for path in paths if path}

    named: set[Path] = set()
    for case in plan:
        model, exporter = case.reference.model, case.target.exporter
        named |= absolute([*case.reference.inputs, model.weights, *_validation_files(case)])
        scripts = [exporter.location if exporter else None, case.runtime.file if case.runtime else None]
        scripts += [model.location, model.name]
        named |= {path for path in absolute(scripts) if not path.is_relative_to(root)}
    return sorted(path for path in named if not root.parent.is_relative_to(path))


def _validation_files(case: Case) -> list[str]:
    validation = case.validation
    return [] if validation is None else [validation.path, *([validation.metric.file] if validation.metric else [])]


def _existed(case: Case, workdir: Path, files_now: set[str], files_then: Sequence[str]) -> bool:
    """Whether the revision has the case's factory and exporter. Otherwise the case is new."""

    def has(location: str, name: str, in_file: bool) -> bool:
        if in_file:
            file = workdir / location
            return (
                file.is_file() and re.search(rf"\b{name}\b|import\s+\*", file.read_text("utf-8", "replace")) is not None
            )
        endings = tuple(f"/{location.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
        now, then = (any(f"/{file}".endswith(endings) for file in paths) for paths in (files_now, files_then))
        return then or not now

    model, exporter = case.reference.model, case.target.exporter
    has_its_model = not model.is_a_factory or has(str(model.location), model.name, model.source is Source.FILE)
    return has_its_model and (exporter is None or has(exporter.location, exporter.name, exporter.in_file))


def _files_read_by(side: Side) -> Iterator[Path]:
    """Yields every file of the user's that the side's models and exporters imported or read."""
    for case in side.cases:
        reference, artifact = side.store.reference(case.reference), side.store.artifact(case)
        exporter = artifact.exporter if artifact else None
        paths = [*(reference.read_files if reference else ()), *(exporter.read_files if exporter else ())]
        paths += [case.runtime.file] if case.runtime else []
        yield from ((side.toolchain.workers.workdir / path).resolve() for path in paths)


def _require_isolation(before: Side, root: Path, own_files: set[str], shared: Sequence[Path]) -> None:
    """Raises UsageError if the revision's side read the working tree's files instead of its own."""
    inside = (path for path in _files_read_by(before) if path.is_relative_to(root))
    others = {str(path.relative_to(root)) for path in inside if not any(map(path.is_relative_to, shared))}
    if leaked := sorted(others & own_files):
        raise UsageError(
            f"The older side read {listed(leaked, 3)} from the working tree, so the two would not be told apart. "
            "Name such files by relative paths, in the flags and in your code."
        )


def _require_own_code(after: Side, roots: Sequence[Path]) -> None:
    """Raises UsageError if a factory imports no code from the repository, since it could then show no change."""
    for case in (case for case in after.cases if case.reference.model.is_a_factory):
        if (manifest := after.store.reference(case.reference)) is None or manifest.facts is None:
            continue
        read = ((after.toolchain.workers.workdir / path).resolve() for path in manifest.read_files)
        code = (path for path in read if path.suffix == ".py" and "site-packages" not in path.parts)
        if not any(path.is_relative_to(root) for path in code for root in roots):
            raise UsageError(
                f"{case.reference.model.spec} imports no code of this repository, so both sides would be the same. "
                "Install its package in editable mode, or name the factory's file."
            )


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Changes the current folder for a block, because an export records its files relative to that folder."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def _naming_revision_in_errors(revision: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {revision}: {error}") from None
