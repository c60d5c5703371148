"""Makes the cases of one `--dynamic` range share one file, however many batches and sizes in it are timed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.records.case import Case, Dynamic, Reference


def joined(cases: Sequence[Case], asked: Mapping[Reference, Dynamic]) -> list[Case]:
    """Makes each case in a dynamic range take its model and its file from the range's first batch and size.

    `asked` holds each reference's range as the user wrote it, since one without bounds gets different ones per batch.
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
    """Returns a key shared by references that differ only within the range. A default size is not known yet."""
    batch = 0 if asked.batch else reference.batch
    size = (0, 0) if asked.size and reference.size else reference.size
    return replace(reference, batch=batch, size=size, dynamic=asked)
