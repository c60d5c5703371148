"""`vitbench export`."""

import contextlib
import threading
from collections.abc import Sequence

from vitbench.flows import artifacts
from vitbench.flows.references import ensure_references, unified
from vitbench.flows.workshop import Workshop
from vitbench.host.processes import StoppedError
from vitbench.host.toolchain import Toolchain
from vitbench.judge import failures
from vitbench.records.case import Case
from vitbench.records.errors import UsageError
from vitbench.records.export import Exported
from vitbench.records.formats import Format
from vitbench.records.manifest import ArtifactManifest, ReferenceManifest


def export(shop: Workshop, planned: Sequence[Case]) -> list[Exported]:
    with shop.store.writing():
        shop.store.mark_unfinished()
        in_python = any(case.target.format.must_load_in_python for case in planned)
        shop.toolchain.workers.expect((case.reference.model.source for case in planned), loads_in_python=in_python)
        build_beside(shop.toolchain)
        references = ensure_references(shop, [case.reference for case in planned])
        cases = list({case.id(references[case.reference].size): case for case in unified(planned, references)}.values())
        shop.store.put_plan(cases)

        wanted = [case for case in cases if not case.is_eager and references[case.reference].failure is None]
        reused = {case: kept for case in wanted if (kept := artifacts.reusable(shop, case, references[case.reference]))}
        made = _make_all(shop, {case: references[case.reference] for case in wanted if case not in reused})
        shop.toolchain.native.ensure(shop.toolchain.workers)
    return [_outcome(case, references[case.reference], {**reused, **made}.get(case), case in reused) for case in cases]


def build_beside(toolchain: Toolchain) -> None:
    """Starts the native build, if there is none. Whoever first needs it waits for it, or meets its error anew."""

    def build() -> None:
        with contextlib.suppress(UsageError, StoppedError, OSError):
            toolchain.native.ensure(toolchain.workers)

    threading.Thread(target=build, daemon=True).start()


def _make_all(shop: Workshop, references: dict[Case, ReferenceManifest]) -> dict[Case, ArtifactManifest]:
    def make(case: Case) -> ArtifactManifest:
        with shop.progress.step(case.id(references[case].size)):
            return artifacts.make_artifact(shop, case, references[case], shop.threads_each(len(references)))

    longest_first = sorted(references, key=lambda case: case.target.format is not Format.AOTI)
    if longest_first:
        shop.progress.phase(
            "exports" if shop.toolchain.native.is_built else "exports, and the runner's first build", len(longest_first)
        )
    made = shop.side_by_side(make, longest_first, lambda manifest: manifest.attempts[-1].failure)
    return dict(zip(longest_first, made, strict=True))


def _outcome(case: Case, reference: ReferenceManifest, manifest: ArtifactManifest | None, reused: bool) -> Exported:
    verdict, findings = failures.reference_outcome(reference) if manifest is None else failures.export_outcome(manifest)
    return Exported(case.id(reference.size), case, verdict, tuple(findings), manifest, reused)
