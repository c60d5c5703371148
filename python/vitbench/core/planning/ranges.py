"""One `--dynamic` range is one file, however many batches and sizes inside it are timed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.records.case import Case, Dynamic, Reference


def joined(cases: Sequence[Case], asked: Mapping[Reference, Dynamic]) -> list[Case]:
    """Each case of a range takes its model and its file from the range's first batch and size.

    `asked` holds each reference's range as it was written, for a bare one gets other ends at each batch.
    """
    firsts: dict[Reference, Reference] = {}

    def with_its_range(case: Case) -> Case:
        reference = case.reference
        if not reference.dynamic:
            return case
        first = firsts.setdefault(_range_of(reference, asked[reference]), reference)
        built_at = None if first.size == reference.size else first.size
        return replace(case, reference=replace(reference, built_at=built_at), file_from=first)

    return [with_its_range(case) for case in cases]


def _range_of(reference: Reference, asked: Dynamic) -> Reference:
    """The same for all that differ only in what the range leaves free. A model's own size is not known yet."""
    batch = 0 if asked.batch else reference.batch
    size = (0, 0) if asked.size and reference.size else reference.size
    return replace(reference, batch=batch, size=size, dynamic=asked)
