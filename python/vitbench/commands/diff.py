"""`vitbench diff`: the working tree against a revision."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitbench.commands.sides import Side, compare_sides
from vitbench.measuring.options import MeasureOptions
from vitbench.planning.cases import Request, plan_cases
from vitbench.records.case import Case, Source
from vitbench.records.checkout import Checkout
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import Change, Command, Result, Shift
from vitbench.records.words import Verdict, listed
from vitbench.system.progress import Progress
from vitbench.system.repository import Repository, link, packages_in
from vitbench.system.scratch import Scratch
from vitbench.system.toolchain import Toolchain, open_toolchain
from vitbench.trends import incomplete


@dataclass(frozen=True)
class DiffRequest:
    revision: str
    request: Request
    timeout_seconds: float
    accept: bool = False


def diff(asked: DiffRequest, options: MeasureOptions, progress: Progress) -> Result:
    repository = Repository.around(here := Path.cwd())
    commit, own_files, root = repository.commit_of(asked.revision), repository.own_files(), repository.root
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch())).folder.resolve()
        repository.copy_out(commit, copy := _below(scratch / "base", root), scratch)
        (there := copy / here.relative_to(root)).mkdir(parents=True, exist_ok=True)

        def toolchain_in(workdir: Path, own: Path, files: Sequence[str]) -> Toolchain:
            toolchain = stack.enter_context(open_toolchain(sys.executable, asked.timeout_seconds, workdir))
            toolchain.workers.checkout = Checkout(str(root), str(own), packages_in(files))
            toolchain.workers.renew()
            return toolchain

        new = toolchain_in(here, root, list(own_files))
        old = toolchain_in(there, copy, files_then := repository.files_at(commit))
        options.require_fit(plan := plan_cases(asked.request, new.resolve))
        shared = _share_the_data(plan, root, scratch / "base")
        existed = [case for case in plan if _existed(case, there, own_files, files_then)]
        if not existed:
            raise UsageError(f"None of these models is in {asked.revision}, so there is nothing to compare. Use `run`.")
        after = Side.exported(new, plan, progress)
        with _working_in(there), _blaming(asked.revision):
            before = Side.exported(old, existed, progress)
        _require_apart(before, root, own_files, shared)
        _require_own_code(after, root)
        result = compare_sides(
            [before, after], [asked.revision.strip(), "the working tree"], options, progress, Command.DIFF
        )
    first, last = result.releases
    changes = (
        replace(each, since=None, after=None, current=each.current and not asked.accept)
        for each in _with_new_faults(result)
    )
    releases = replace(first, environment=replace(first.environment, commit=commit)), last
    result = replace(result, releases=releases, changes=tuple(changes), accepted=asked.accept)
    if asked.accept:
        return result
    return incomplete.across_releases(_with_blind_spots(result), "If that is intended, give --accept.")


def _with_new_faults(result: Result) -> Iterator[Change]:
    """A case that the working tree adds, and that does not work, is its fault too."""
    failing = {case.id for case in result.cases if Gate().of_verdict(case) is Exit.BROKEN}
    for each in result.changes or ():
        yield replace(each, change=Shift.BROKE) if each.change == Shift.NEW and each.id in failing else each


def _with_blind_spots(result: Result) -> Result:
    """Where neither side can be verified, no change could have shown."""
    gap = incomplete.finding("It is unverifiable on both sides, so it was not compared.", "Mend that first.")
    old, new = (
        {case.id for case in side.cases if case.verdict is Verdict.UNVERIFIABLE and case.expected is not case.verdict}
        for side in result.releases
    )
    return incomplete.marked(result, by_id=dict.fromkeys(old & new, gap))


def _below(folder: Path, path: Path) -> Path:
    """With all of its parents, so that a relative path that leaves the repository stays in the folder."""
    return folder / path.relative_to(path.anchor)


def _share_the_data(plan: Sequence[Case], root: Path, base: Path) -> list[Path]:
    """Both sides get the images and the weights that are named, even where git does not know them."""
    named = {
        Path(path).absolute()
        for case in plan
        for path in (*case.reference.inputs, case.reference.model.weights, *_of_the_judging(case))
        if path
    }
    paths = [path for path in map(Path, map(os.path.normpath, named)) if not root.parent.is_relative_to(path)]
    for path in sorted(paths):
        link(path, _below(base, path))
    return [path for path in paths if path.is_relative_to(root)]


def _of_the_judging(case: Case) -> list[str]:
    own = case.validation
    return [] if own is None else [own.path, *([own.metric.file] if own.metric else [])]


def _existed(case: Case, workdir: Path, files_now: set[str], files_then: Sequence[str]) -> bool:
    """A case whose factory or exporter the revision lacks is new."""

    def has(location: str, name: str, in_file: bool) -> bool:
        if in_file:
            file = workdir / location
            return (
                file.is_file() and re.search(rf"\b{name}\b|import\s+\*", file.read_text("utf-8", "replace")) is not None
            )
        endings = tuple(f"/{location.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
        now, then = (any(f"/{file}".endswith(endings) for file in files) for files in (files_now, files_then))
        return then or not now

    model, exporter = case.reference.model, case.target.exporter
    has_its_model = not model.is_a_factory or has(str(model.location), model.name, model.source is Source.FILE)
    return has_its_model and (exporter is None or has(exporter.location, exporter.name, exporter.in_file))


def _read_by(side: Side) -> Iterator[Path]:
    """Every file of the user's that its models and its exporters imported or read."""
    for case in side.cases:
        reference, artifact = side.store.reference(case.reference), side.store.artifact(case)
        exporter = artifact.exporter if artifact else None
        paths = [*(reference.read_files if reference else ()), *(exporter.read_files if exporter else ())]
        paths += [case.runtime.file] if case.runtime else []
        yield from ((side.toolchain.workers.workdir / path).resolve() for path in paths)


def _require_apart(before: Side, root: Path, own_files: set[str], shared: Sequence[Path]) -> None:
    """The proof that the revision was built from its own code."""
    inside = (path for path in _read_by(before) if path.is_relative_to(root))
    others = {str(path.relative_to(root)) for path in inside if not any(map(path.is_relative_to, shared))}
    if leaked := sorted(others & own_files):
        raise UsageError(
            f"The older side read {listed(leaked, 3)} from the working tree, so the two would not be told apart. "
            "Name such files by relative paths, in the flags and in your code."
        )


def _require_own_code(after: Side, root: Path) -> None:
    """A factory that neither side takes from the repository could show no change."""
    for case in (each for each in after.cases if each.reference.model.is_a_factory):
        manifest = after.store.reference(case.reference)
        read = (Path(path).resolve() for path in (manifest.read_files if manifest else ()))
        if (
            manifest
            and manifest.facts
            and not any(
                path.suffix == ".py" and path.is_relative_to(root) and "site-packages" not in path.parts
                for path in read
            )
        ):
            raise UsageError(
                f"{case.reference.model.spec} imports no code of this repository, so both sides would be the same. "
                "Install its package in editable mode, or name the factory's file."
            )


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """An export notes its files by their paths from the current folder."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def _blaming(revision: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {revision}: {error}") from None
