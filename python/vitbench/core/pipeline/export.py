"""Exports planned cases to the store, as `vitbench export` does."""

from collections.abc import Mapping, Sequence

from vitbench.core.artifacts import exporters, requirements
from vitbench.core.artifacts import routes as artifacts
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.references import ensure_references, sharing_files, unified
from vitbench.core.findings import failures
from vitbench.formats import FORMATS
from vitbench.records import secrets
from vitbench.records.case import Case, Reference
from vitbench.records.export import Exported
from vitbench.records.manifest import ArtifactManifest, ReferenceManifest


def export(context: ExportContext, planned: Sequence[Case]) -> list[Exported]:
    store, toolchain = context.store, context.toolchain
    with store.writing():
        store.mark_unfinished()
        if not context.unattended:
            requirements.require_for(toolchain.installation, planned)
        in_python = any(FORMATS[case.target.format].must_load_in_python for case in planned)
        toolchain.workers.expect((case.reference.model.source for case in planned), loads_in_python=in_python)
        toolchain.build_runner_in_background()
        requirements.require_validation_sets(toolchain.workers, planned)
        references = ensure_references(context, [case.reference for case in planned])
        for case in planned:
            if (facts := references[case.reference].facts) is not None:
                facts.answers.require_classes(case.labels)
        exported = _export_or_reuse(context, _deduplicated(planned, references), references)
        if (idle := exporters.unused_runtime_error(exported)) is not None:
            store.mark_unfinished()
            raise idle
        return exported


def export_more(context: ExportContext, exported: Sequence[Case], planned: Sequence[Case]) -> list[Case]:
    """Adds cases to an export that was made just now. Cases whose reference is not stored are left out."""
    with context.store.writing():
        stored = {case.reference: context.store.reference(case.reference) for case in [*exported, *planned]}
        references = {reference: manifest for reference, manifest in stored.items() if manifest}
        cases = _deduplicated([case for case in planned if case.reference in references], references)
        return [outcome.case for outcome in _export_or_reuse(context, cases, references, exported)]


def _deduplicated(planned: Sequence[Case], references: Mapping[Reference, ReferenceManifest]) -> list[Case]:
    cases = {case.id(references[case.reference].size): case for case in unified(planned, references)}
    return sharing_files(list(cases.values()), references)


def _export_or_reuse(
    context: ExportContext,
    cases: Sequence[Case],
    references: Mapping[Reference, ReferenceManifest],
    existing: Sequence[Case] = (),
) -> list[Exported]:
    store = context.store
    store.put_plan([*existing, *cases])
    wanted = {
        case: references[case.reference]
        for case in cases
        if FORMATS[case.target.format].has_file and references[case.reference].failure is None and not case.file_from
    }
    reused = {case: kept for case in wanted if (kept := artifacts.reusable(context, case, wanted[case]))}
    built = artifacts.make_all(context, {case: wanted[case] for case in wanted if case not in reused})
    context.toolchain.native.ensure(context.toolchain.workers)
    saved = {store.case_folder(case): (manifest, case in reused) for case, manifest in {**reused, **built}.items()}
    return [
        _outcome(case, references[case.reference], *saved.get(store.case_folder(case), (None, False))) for case in cases
    ]


def _outcome(case: Case, reference: ReferenceManifest, manifest: ArtifactManifest | None, reused: bool) -> Exported:
    outcome = (
        failures.export_outcome(manifest, case.target.format) if manifest else failures.reference_outcome(reference)
    )
    findings = secrets.concealed(tuple(outcome.findings), case.reference.model.kwargs)
    return Exported(case.id(reference.size), case, outcome.verdict, findings, manifest, reused)
